"""The sound of a dub that is given a script."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten
from time import monotonic

from tqdm import tqdm

from pipelines.dubbing import limits
from pipelines.dubbing.report import Report, Review
from pipelines.media.cues import Line
from pipelines.media.sound import Sound
from pipelines.speech.narration import narrate
from pipelines.speech.script import Reading, Script, read_script
from pipelines.speech.sentences import sentences
from pipelines.speech.synthesis import Voice

_QUOTED_CHARACTERS = 60
_MOST_CHARACTERS_A_SECOND = 25


@dataclass(frozen=True)
class Voiceover:
    sound: Sound
    voice: str
    unfit: list[Review]
    """Each starts at its line's own time."""
    annotations: list[Review]
    seconds_taken: float

    def added_to(self, report: Report) -> Report:
        return replace(
            report,
            voice=self.voice,
            review=sorted([*self.unfit, *self.annotations, *report.review], key=lambda review: review.start),
            unfit_lines=[review.start for review in self.unfit],
            annotations_skipped=len(self.annotations),
        )


def check_script(script: Script, voice: Voice) -> Reading:
    reading = read_script(script, voice)
    at_least = sum(len(line.text) for line in reading.lines) / _MOST_CHARACTERS_A_SECOND
    ends = [line.end for line in reading.lines if line.end < math.inf]
    limits.check_duration(os.fspath(script.file or "the text"), max([at_least, *ends]))
    return reading


@contextmanager
def speaking(reading: Reading, voice: Voice, progress: Callable[..., tqdm]) -> Iterator[Voiceover]:
    started, total = monotonic(), sum(1 for line in reading.lines for _ in sentences(line.text))
    with TemporaryDirectory(prefix="lipsync-") as folder:
        with progress("Speaking", total, unit="sentences") as bar:
            spoken = narrate(reading.lines, voice, path := Path(folder, "speech.wav"), bar.update)
        limits.check_duration("the speech", spoken[-1].end)
        unfit = [
            _review(each.line._replace(end=each.end), f"a line does not fit its time, and {each.misfit}")
            for each in spoken
            if each.misfit
        ]
        annotations = [_review(line, "a sound annotation is not read out") for line in reading.annotations]
        yield Voiceover(Sound.open(path), voice.name, unfit, annotations, monotonic() - started)


def _review(line: Line, reason: str) -> Review:
    words = shorten(line.text, _QUOTED_CHARACTERS, placeholder="...")
    return Review(round(line.start, 3), round(line.end, 3), f"{reason}: {words!r}")
