"""HTML pages that stand alone: no script, nothing fetched, and users' text escaped."""

from pathlib import Path

import jinja2

from pipelines import storage
from pipelines.errors import UnusableFile
from pipelines.utils.redaction import redact


def render(kind: str, **values: object) -> bytes:
    """The template `page.html` of the package with this name."""
    loader = jinja2.FileSystemLoader(Path(__file__).parents[1])
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=_without_secrets
    )
    return environment.get_template(f"{kind}/page.html").render(kind=kind, **values).encode(errors="replace")


def _without_secrets(value: object) -> object:
    """Markup is a subclass of `str`, and is made of values that have been through this already."""
    return redact(value) if type(value) is str else value


def is_ours(kind: str, location: str) -> bool:
    if not storage.exists(location):
        return False
    with storage.open_file(location, block_size=2**18) as file:
        return f'<meta name="generator" content="lipsync-{kind}">'.encode() in file.read(1024)


def refuse_foreign(kind: str, location: str, option: str) -> None:
    if storage.exists(location) and not is_ours(kind, location):
        raise UnusableFile(location, "was not written by lipsync", f"move it, or choose another {option}")
