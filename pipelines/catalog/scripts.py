"""The driver's part in rows of text: loading their voices, and checking what they are to say."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pipelines.catalog.manifest import ManifestRow
from pipelines.dubbing.voiceover import check_script
from pipelines.errors import LipsyncError, one_line
from pipelines.speech.script import Script
from pipelines.speech.tts.voices import Voice, load_voice
from pipelines.utils.threads import map_in_threads


def with_voices(
    items: Sequence[ManifestRow], default: str | None
) -> tuple[list[ManifestRow], dict[str, Voice]]:
    """The items with the names of their voices, and the voices by name.

    Each is loaded once, so that an alias cannot move within a run. One that the command names must load;
    any other fails only its own rows.
    """
    loaded, problems = {default: load_voice(default)} if default else {}, {}
    references = [item.voice or default or "" if item.speaks and not item.problem else None for item in items]
    for reference in dict.fromkeys(references):
        if reference is not None and reference not in loaded:
            try:
                loaded[reference] = load_voice(reference)
            except Exception as error:  # the registry and each storage client have errors of their own
                problems[reference] = one_line(error)

    def voiced(item: ManifestRow, reference: str | None) -> ManifestRow:
        if reference is None:
            return item
        if reference in problems:
            return replace(item, problem=problems[reference])
        return replace(item, voice_name=loaded[reference].name)

    return list(map(voiced, items, references)), {voice.name: voice for voice in loaded.values()}


def unspeakable(
    items: Sequence[ManifestRow], voices: Mapping[str, Voice], default: str | None = None
) -> dict[str, str]:
    """Why some of these rows of text cannot be spoken, by id."""

    def problem(item: ManifestRow) -> str | None:
        script = Script(item.text or None, file=item.text_file or None)
        try:
            check_script(script, voices[item.voice_name], voice_is_chosen=bool(item.voice or default))
        except (LipsyncError, OSError) as error:
            return one_line(error)
        return None

    return {
        item.id: found for item, found in zip(items, map_in_threads(problem, items), strict=True) if found
    }
