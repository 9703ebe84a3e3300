"""Rendering HTML pages that stand alone: nothing is fetched, and users' text is escaped."""

from pathlib import Path

import jinja2

from pipelines.utils.redaction import redact


def render(template: str, kind: str, **values: object) -> bytes:
    """Render a template, given its path within `pipelines/`.

    `kind` is written into the page, so that `storage.guard.is_our_page` can recognise the page later.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_without_secrets,
    )
    return environment.get_template(template).render(kind=kind, **values).encode(errors="replace")


def _without_secrets(value: object) -> object:
    # Jinja's Markup is a subclass of `str`, and its parts have been redacted already.
    return redact(value) if type(value) is str else value
