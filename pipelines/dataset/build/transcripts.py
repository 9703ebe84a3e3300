"""Reading what is said in a video from the files beside it."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from pipelines import storage
from pipelines.dataset.sources import Source
from pipelines.errors import UnusableFile
from pipelines.media.cues import SubtitleLine, read_lines


class Words(NamedTuple):
    transcript: str | None
    lines: tuple[SubtitleLine, ...]
    fault: str | None


def words_of(source: Source) -> Words:
    """From its subtitles, or else from its untimed transcript. A fault in either costs no clip."""
    fault = None
    try:
        if source.subtitles:
            lines = _agreed_lines([location for location, _ in source.subtitles])
            return Words(_words_in(lines), lines, None)
    except UnusableFile as error:
        fault = _described(error)
    try:
        return Words(source.transcript and read_transcript(source.transcript), (), fault)
    except UnusableFile as error:
        return Words(None, (), fault or _described(error))


def read_transcript(location: str) -> str | None:
    """The words of a GRID `.align`, an LRS2 `.txt` or a plain text file."""
    text = storage.read_text(location).strip()
    if location.endswith(".align"):
        words = [word for line in text.splitlines() for word in line.split()[2:] if word not in ("sil", "sp")]
    elif text.startswith("Text:"):
        words = text.splitlines()[0].removeprefix("Text:").split()
    else:
        words = text.split()
    return " ".join(words) or None


def _agreed_lines(locations: Sequence[str]) -> tuple[SubtitleLine, ...]:
    """Several files will do if they have the same words. Another language would be learnt as if spoken."""
    first, *others = (tuple(read_lines(location)) for location in locations)
    if any(_words_in(lines) != _words_in(first) for lines in others):
        names = ", ".join(map(posixpath.basename, locations[1:]))
        raise UnusableFile(
            locations[0], "several subtitle files", f"differs from {names}; keep only the spoken one"
        )
    return first


def _words_in(lines: Sequence[SubtitleLine]) -> str:
    return " ".join(line.text for line in lines)


def _described(error: UnusableFile) -> str:
    return ": ".join(filter(None, (error.reason, posixpath.basename(error.path), error.detail)))
