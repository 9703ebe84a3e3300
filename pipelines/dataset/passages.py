"""Which words of a video can be paired with their sound. Times are frames of the stored sound."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from textwrap import shorten
from typing import NamedTuple

from lipsync_models.timing import FPS, FRAME_MS
from pipelines.dataset.source_index import SourceEntry
from pipelines.dataset.subsets import StoredClip
from pipelines.errors import LipsyncError
from pipelines.media.cues import SubtitleLine
from pipelines.speech.text.sentences import ends_sentence

_SHORTEST, _JOINED, _LONGEST = FPS // 5, 10 * FPS, 15 * FPS
_ABUTTING = FPS // 2
_SLACK = 2  # at a video's own ends, which correcting its offset trims
_OVERLAP_SECONDS = 0.1  # less is careless timing
# Subtitlers begin each person's words with a dash, chevrons or a name in capitals.
_DASH, _NAME = r"[-\u2010\u2013\u2014]", r"\b(?:[A-Z]+\.? ){0,2}[A-Z]{2,}:\s"
_NEW_VOICE = re.compile(rf"^(?:(?:{_DASH}(?!\d)|>>+|{_NAME})\s*)+")
_SEVERAL_VOICES = re.compile(rf"(?:^{_DASH}.*|[.!?])\s{_DASH}\s?[^\W\d]|\w.*>>\s*\w|[.!?]\s{_NAME}")

NO_TRANSCRIPT = "no transcript"
UNREAD_TRANSCRIPT = "transcript could not be read"
UNTIMED = f"untimed transcript of a video over {_LONGEST // FPS} s"
TOO_LONG, TOO_SHORT = f"cue over {_LONGEST // FPS} s", f"cue under {_SHORTEST / FPS} s"
OVERLAPPING, SEVERAL_PEOPLE = "overlaps another cue", "several people in one cue"
INCOMPLETE = "its sound is not all in the dataset"
UNSPELLABLE = "text cannot be learnt from"


class Passage(NamedTuple):
    start: int
    stop: int
    text: str
    heard: range
    """The unbroken sound in which it lies."""


@dataclass
class PassageFinder:
    spell: Callable[[str], str]
    left_out: Counter[str] = field(default_factory=Counter)
    first_complaint: str = ""
    """Of `spell`."""

    def __call__(self, video: SourceEntry, clips: Sequence[StoredClip]) -> Iterator[Passage]:
        """With their text spelled."""
        sound = _StoredSound(clips)
        for cues in _sentences(self._cues(video, sound) if video.lines else self._all_of(video, sound)):
            start, stop = cues[0].start, cues[-1].stop
            if stop - start < _SHORTEST:
                self.left_out[TOO_SHORT] += 1
            elif text := self._spelled(" ".join(cue.text for cue in cues)):
                yield Passage(start, stop, text, cues[0].heard)

    def _all_of(self, video: SourceEntry, sound: "_StoredSound") -> Iterator[Passage]:
        if not video.labels.transcript:
            self.left_out[UNREAD_TRANSCRIPT if video.transcript_fault else NO_TRANSCRIPT] += 1
        elif sound.frames > _LONGEST:
            self.left_out[UNREAD_TRANSCRIPT if video.transcript_fault else UNTIMED] += 1
        elif passage := sound.passage(0, sound.frames, video.labels.transcript, video.footage.corrected_ms):
            yield passage
        else:
            self.left_out[INCOMPLETE] += 1

    def _cues(self, video: SourceEntry, sound: "_StoredSound") -> Iterator[Passage | None]:
        """None for one that is left out. Each is judged alone, so that it costs its neighbours nothing."""
        for line, overlaps in zip(video.lines, _overlapping(video.lines), strict=True):
            start, stop = round(line.start * FPS), round(line.end * FPS)
            passage = sound.passage(start, stop, line.text, video.footage.corrected_ms)
            faults = {
                OVERLAPPING: overlaps,
                SEVERAL_PEOPLE: _SEVERAL_VOICES.search(line.text),
                TOO_LONG: stop - start > _LONGEST,
                INCOMPLETE: not passage,
            }
            if reason := next((reason for reason, applies in faults.items() if applies), None):
                self.left_out[reason] += 1
            yield passage if not reason and self._spelled(line.text) else None

    def _spelled(self, text: str) -> str:
        try:
            spelled = self.spell(_NEW_VOICE.sub("", text))
        except LipsyncError as error:
            spelled, self.first_complaint = "", self.first_complaint or f"{error}, in {shorten(text, 60)!r}"
        if not spelled:
            self.left_out[UNSPELLABLE] += 1
        return spelled


class _StoredSound:
    """The frames of a video that any of its clips has. Two faces at one time have the same sound."""

    def __init__(self, clips: Sequence[StoredClip]) -> None:
        self.frames = clips[0].source_frames
        self._runs: list[range] = []
        for start, stop in sorted((clip.first_frame, clip.first_frame + clip.frames) for clip in clips):
            if self._runs and start <= self._runs[-1].stop:
                last = self._runs.pop()
                start, stop = last.start, max(stop, last.stop)
            self._runs.append(range(start, stop))

    def passage(self, start: int, stop: int, text: str, corrected_ms: int) -> Passage | None:
        """From frames of the source's sound, if all of them are there."""
        first, last = (
            max(start, _SLACK),
            stop if stop > self.frames + _SLACK else min(stop, self.frames - _SLACK),
        )
        early = corrected_ms // FRAME_MS
        index = bisect_right(self._runs, first - early, key=lambda run: run.start) - 1
        if index < 0 or last - early > (run := self._runs[index]).stop:
            return None
        return Passage(max(start - early, run.start), min(stop - early, run.stop), text, run)


def _overlapping(lines: Sequence[SubtitleLine]) -> Iterator[bool]:
    ends_before = accumulate((line.end for line in lines), max, initial=0.0)
    next_starts = [*(line.start for line in lines[1:]), float("inf")]
    for line, before, after in zip(lines, ends_before, next_starts, strict=False):
        yield max(before - line.start, line.end - after) > _OVERLAP_SECONDS


def _sentences(cues: Iterator[Passage | None]) -> Iterator[list[Passage]]:
    """Cues break where the screen is full, and their times are surest where speech pauses."""
    joined: list[Passage] = []
    for cue in cues:
        if joined and not (cue and _carries_on(joined, cue)):
            yield joined
            joined = []
        joined += [cue] if cue else []
    if joined:
        yield joined


def _carries_on(joined: Sequence[Passage], cue: Passage) -> bool:
    last = joined[-1]
    fits = (
        cue.heard == last.heard
        and cue.start - last.stop <= _ABUTTING
        and cue.stop - joined[0].start <= _JOINED
    )
    return fits and not ends_sentence(last.text.split()[-1], cue.text) and not _NEW_VOICE.match(cue.text)
