"""Reading what is said in a video from the subtitles or the transcript beside it."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from pipelines import storage
from pipelines.dataset.sources import SourceVideo
from pipelines.errors import UnusableFile
from pipelines.media.subtitle_files import SubtitleLine, read_subtitles


class VideoText(NamedTuple):
    """A video's whole text, its timed lines if it has subtitles, and why a file could not be used."""

    transcript: str | None
    lines: tuple[SubtitleLine, ...]
    fault: str | None


def read_video_text(source: SourceVideo) -> VideoText:
    """Read a video's subtitles, or else its untimed transcript.

    A fault in either file is returned rather than raised, so that the video keeps its clips.
    """
    transcript = fault = None
    try:
        if source.subtitles:
            lines = _read_subtitles([location for location, _ in source.subtitles])
            return VideoText(_join_text(lines), lines, None)
    except UnusableFile as error:
        fault = _describe_fault(error)
    try:
        if source.transcript_location:
            transcript = read_transcript(source.transcript_location)
    except UnusableFile as error:
        fault = fault or _describe_fault(error)
    return VideoText(transcript, (), fault)


def read_transcript(location: str) -> str | None:
    """Return the words of a GRID `.align`, an LRS2 `.txt` or a plain text file, or None if it has none."""
    text = storage.read_text(location).strip()
    if location.endswith(".align"):
        words = [word for line in text.splitlines() for word in line.split()[2:] if word not in ("sil", "sp")]
    elif text.startswith("Text:"):
        words = text.splitlines()[0].removeprefix("Text:").split()
    else:
        words = text.split()
    return " ".join(words) or None


def _read_subtitles(locations: Sequence[str]) -> tuple[SubtitleLine, ...]:
    """Read the first file, provided that all have the same words. A translation would be learnt as spoken."""
    first, *others = (tuple(read_subtitles(location)) for location in locations)
    if any(_join_text(lines) != _join_text(first) for lines in others):
        names = ", ".join(map(posixpath.basename, locations[1:]))
        raise UnusableFile(
            locations[0], "several subtitle files", f"differs from {names}; keep only the spoken one"
        )
    return first


def _join_text(lines: Sequence[SubtitleLine]) -> str:
    return " ".join(line.text for line in lines)


def _describe_fault(error: UnusableFile) -> str:
    return ": ".join(filter(None, (error.reason, posixpath.basename(error.path), error.detail)))
