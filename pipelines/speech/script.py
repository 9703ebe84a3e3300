"""What is to be spoken: text, a text file or a subtitle file."""

import math
import os
import re
import unicodedata
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from pipelines import storage
from pipelines.errors import LipsyncError, UnusableFile
from pipelines.media import cues
from pipelines.media.cues import SubtitleLine
from pipelines.speech.text.sentences import sentences
from pipelines.speech.tts.voices import Voice
from pipelines.utils.progress import format_time

_PLAIN = ".txt"
_OPENING_SECONDS = 0.2  # the mouth moves before the sound starts
# Round brackets within a sentence hold words as a rule.
_ANNOTATION = re.compile(
    r"\[+[^\[\]]*\]+|(?:^|(?<=^-)|(?<=- ))\([^()]*\)|(?<=[.!?] )\([^()]*\)$|[♪♫]+[^♪♫]*[♪♫]*"
)
_NEW_SPEAKER = re.compile(r">>+")


@dataclass(frozen=True)
class Script:
    """It takes the place of a dub's sound file."""

    text: str | None = None
    """Always spoken as it is."""
    _: KW_ONLY
    file: str | os.PathLike[str] | None = None
    """Text in a `.txt`, or subtitles in an `.srt`, `.vtt` or `.ass`."""
    voice: Voice | str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if (self.text is None) != bool(self.file) or not isinstance(self.text, str | None):
            raise LipsyncError("a script needs either text or the name of a file")

    @property
    def locations(self) -> list[str | os.PathLike[str]]:
        return [each for each in (self.file, self.voice) if isinstance(each, str | os.PathLike)]


class ParsedScript(NamedTuple):
    lines: list[SubtitleLine]
    """Text without times is one line that has no end."""
    annotations: list[SubtitleLine]
    """Of sounds, such as [Music]. They are not spoken."""


def is_timed(location: str) -> bool:
    return storage.name_of(location).lower().endswith(cues.SUFFIXES)


def names_subtitles(text: str, file_option: str) -> bool:
    """For text from a command or a manifest, where nobody wants to hear the name of a file."""
    name = text.strip()
    if "\n" not in name and name.lower().endswith(_PLAIN):
        raise LipsyncError(
            f"the text {name!r} looks like the name of a file; "
            f"give a file in {file_option}, or end the text with a full stop to have it spoken"
        )
    return "\n" not in name and is_timed(name)


def read_script(script: Script, voice: Voice) -> ParsedScript:
    """All that the voice could not speak is refused now."""
    location = os.fspath(script.file or "")
    if is_timed(location):
        reading = _without_annotations(cues.read_lines(location))
    elif script.text is None and storage.suffix_of(location) != _PLAIN:
        raise UnusableFile(
            location,
            "is not a script",
            f"name a {_PLAIN}, {', '.join(cues.SUFFIXES[:-1])} or {cues.SUFFIXES[-1]} file",
        )
    else:
        text = storage.read_text(location) if script.text is None else script.text
        reading = ParsedScript([SubtitleLine(_OPENING_SECONDS, math.inf, clean_text(text))], [])
    lines = [line for line in reading.lines if any(sentences(line.text))]
    if problem := _unspeakable(reading.lines, voice) if lines else "has no words to speak":
        raise UnusableFile(location or "the text", problem)
    return reading._replace(lines=lines)


def clean_text(text: str) -> str:
    rows = unicodedata.normalize("NFC", cues.UNSEEN.sub("", text)).splitlines()
    return "\n".join(" ".join(row.split()) for row in rows)


def _without_annotations(lines: list[SubtitleLine]) -> ParsedScript:
    reading = ParsedScript([], [])
    for line in lines:
        text = _NEW_SPEAKER.sub("", clean_text(line.text)).strip()
        reading.lines.append(line._replace(text=clean_text(_ANNOTATION.sub(" ", text))))
        if found := _ANNOTATION.findall(text):
            reading.annotations.append(line._replace(text=" ".join(found)))
    return reading


def _unspeakable(lines: list[SubtitleLine], voice: Voice) -> str | None:
    def objection(*some: SubtitleLine) -> str | None:
        try:
            voice.check(" ".join(word for line in some for word in line.text.split()))
        except LipsyncError as error:
            return str(error)
        return None

    if (problem := objection(*lines)) and lines[0].end < math.inf:
        first = next((line for line in lines if any(sentences(line.text)) and objection(line)), lines[0])
        return f"{problem}; first in the line at {format_time(first.start)}"
    return problem
