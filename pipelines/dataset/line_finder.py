"""Finding the lines of a video's text that can be paired with their audio, to train a voice on.

Each subtitle cue is checked on its own, and neighbouring cues are then joined into sentences. An untimed
transcript counts as one cue that spans its video. Times are in frames, at 25 fps.
"""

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
from pipelines.media.subtitle_files import SubtitleLine
from pipelines.speech.text.sentences import ends_sentence

_MIN_LINE_FRAMES = FPS // 5
_MAX_CUE_FRAMES = 15 * FPS
_MAX_JOINED_FRAMES = 10 * FPS
_MAX_JOINED_GAP_FRAMES = FPS // 2
_END_SLACK_FRAMES = 2  # may be missing at each end of a video, which correcting its offset trims
_MAX_OVERLAP_SECONDS = 0.1  # a smaller overlap is only careless timing

# Subtitlers begin each person's words with a dash, chevrons or a name in capitals.
_DASH = r"[-\u2010\u2013\u2014]"
_NAME = r"\b(?:[A-Z]+\.? ){0,2}[A-Z]{2,}:\s"
_SPEAKER_MARK = re.compile(rf"^(?:(?:{_DASH}(?!\d)|>>+|{_NAME})\s*)+")
_SEVERAL_SPEAKERS = re.compile(rf"(?:^{_DASH}.*|[.!?])\s{_DASH}\s?[^\W\d]|\w.*>>\s*\w|[.!?]\s{_NAME}")

# The reasons for leaving out a cue or a video that other modules give advice on.
NO_TRANSCRIPT = "no transcript"
UNREADABLE_TRANSCRIPT = "transcript could not be read"
UNTIMED = f"untimed transcript of a video over {_MAX_CUE_FRAMES // FPS} s"
AUDIO_MISSING = "its sound is not all in the dataset"
UNSPELLABLE = "text cannot be learnt from"


class TimedText(NamedTuple):
    """A cue or a sentence, and the frames of the stored audio in which it is said."""

    start: int
    stop: int
    text: str
    audio_run: range
    """The unbroken run of stored audio that it lies in."""


class _StoredAudio:
    """The frames of a video whose audio is in any of its clips. Two faces at one time share their audio."""

    def __init__(self, clips: Sequence[StoredClip], corrected_ms: int) -> None:
        self.source_frames = clips[0].source_frames
        self._shift = corrected_ms // FRAME_MS
        self._runs: list[range] = []
        for start, stop in sorted((clip.first_frame, clip.first_frame + clip.frames) for clip in clips):
            if self._runs and start <= self._runs[-1].stop:
                self._runs[-1] = range(self._runs[-1].start, max(stop, self._runs[-1].stop))
            else:
                self._runs.append(range(start, stop))

    def locate(self, start: int, stop: int, text: str) -> TimedText | None:
        """Find frames of the source's audio in the stored audio. Return None unless they are all there."""
        needed_start = max(start, _END_SLACK_FRAMES)
        needed_stop = stop
        if stop <= self.source_frames + _END_SLACK_FRAMES:
            needed_stop = min(stop, self.source_frames - _END_SLACK_FRAMES)
        index = bisect_right(self._runs, needed_start - self._shift, key=lambda run: run.start) - 1
        if index < 0 or needed_stop - self._shift > self._runs[index].stop:
            return None
        run = self._runs[index]
        return TimedText(max(start - self._shift, run.start), min(stop - self._shift, run.stop), text, run)


@dataclass
class LineFinder:
    """Finds the usable lines of one video after another, and counts what it leaves out."""

    spell: Callable[[str], str]
    """Turns text into the form that the voice learns from, or raises `LipsyncError` if it cannot."""
    left_out: Counter[str] = field(default_factory=Counter)
    """The number of cues, and of videos without cues, that were left out for each reason."""
    first_spelling_error: str = ""
    """The first error that `spell` raised, with the text that caused it."""

    def find(self, video: SourceEntry, clips: Sequence[StoredClip]) -> Iterator[TimedText]:
        """Yield the lines of a video, given its clips. Their text has been through `spell`."""
        audio = _StoredAudio(clips, video.footage.corrected_ms)
        cues = self._subtitle_cues(video, audio) if video.lines else self._transcript_as_cue(video, audio)
        for sentence in _group_into_sentences(cues):
            start, stop = sentence[0].start, sentence[-1].stop
            if stop - start < _MIN_LINE_FRAMES:
                self.left_out[f"cue under {_MIN_LINE_FRAMES / FPS} s"] += 1
            elif text := self._try_to_spell(" ".join(cue.text for cue in sentence)):
                yield TimedText(start, stop, text, sentence[0].audio_run)

    def _transcript_as_cue(self, video: SourceEntry, audio: _StoredAudio) -> Iterator[TimedText]:
        if not video.labels.transcript:
            self.left_out[UNREADABLE_TRANSCRIPT if video.transcript_fault else NO_TRANSCRIPT] += 1
        elif audio.source_frames > _MAX_CUE_FRAMES:
            self.left_out[UNREADABLE_TRANSCRIPT if video.transcript_fault else UNTIMED] += 1
        elif cue := audio.locate(0, audio.source_frames, video.labels.transcript):
            yield cue
        else:
            self.left_out[AUDIO_MISSING] += 1

    def _subtitle_cues(self, video: SourceEntry, audio: _StoredAudio) -> Iterator[TimedText | None]:
        """Yield each cue, or None if it is left out. Checking them singly spares a bad cue's neighbours."""
        for line, overlaps in zip(video.lines, _overlaps_another(video.lines), strict=True):
            start, stop = round(line.start * FPS), round(line.end * FPS)
            cue = audio.locate(start, stop, line.text)
            faults = {
                "overlaps another cue": overlaps,
                "several people in one cue": _SEVERAL_SPEAKERS.search(line.text),
                f"cue over {_MAX_CUE_FRAMES // FPS} s": stop - start > _MAX_CUE_FRAMES,
                AUDIO_MISSING: cue is None,
            }
            if reasons := [reason for reason, applies in faults.items() if applies]:
                self.left_out[reasons[0]] += 1
            yield cue if not reasons and self._try_to_spell(line.text) else None

    def _try_to_spell(self, text: str) -> str:
        """Return the text spelled, without its speaker mark. If it cannot be, count that and return ""."""
        try:
            spelled = self.spell(_SPEAKER_MARK.sub("", text))
        except LipsyncError as error:
            spelled = ""
            self.first_spelling_error = self.first_spelling_error or f"{error}, in {shorten(text, 60)!r}"
        if not spelled:
            self.left_out[UNSPELLABLE] += 1
        return spelled


def _overlaps_another(lines: Sequence[SubtitleLine]) -> Iterator[bool]:
    """Yield for each line whether it overlaps any earlier line, or the next one."""
    latest_ends = accumulate((line.end for line in lines), max, initial=0.0)
    next_starts = [*(line.start for line in lines[1:]), float("inf")]
    for line, latest_end, next_start in zip(lines, latest_ends, next_starts, strict=False):
        yield max(latest_end - line.start, line.end - next_start) > _MAX_OVERLAP_SECONDS


def _group_into_sentences(cues: Iterator[TimedText | None]) -> Iterator[list[TimedText]]:
    """Join cues, which break wherever the screen is full. Their times are surest where speech pauses."""
    sentence: list[TimedText] = []
    for cue in cues:
        if sentence and not (cue and _continues(sentence, cue)):
            yield sentence
            sentence = []
        if cue:
            sentence.append(cue)
    if sentence:
        yield sentence


def _continues(sentence: Sequence[TimedText], cue: TimedText) -> bool:
    last = sentence[-1]
    return (
        cue.audio_run == last.audio_run
        and cue.start - last.stop <= _MAX_JOINED_GAP_FRAMES
        and cue.stop - sentence[0].start <= _MAX_JOINED_FRAMES
        and not ends_sentence(last.text.split()[-1], cue.text)
        and not _SPEAKER_MARK.match(cue.text)
    )
