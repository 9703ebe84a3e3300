"""Whether a face is the one that is heard, frame by frame."""

from collections.abc import Sequence

import numpy as np

from lipsync_models.timing import FPS, SPEECH_RATE
from pipelines.dataset.curation.segments import Segment
from pipelines.sync.agreement import SHAPE_STILLNESS, UNNOTICED_SECONDS, fast_changes, weighted_shapes
from pipelines.utils.progress import heartbeat
from pipelines.utils.spans import dilate

_STILL = 0.25  # of the movement that the sound calls for
_USUAL, _CHANCE = 0.55, 0.6  # a speaker's correlation, and its error times the root of the seconds spoken
_WEAK = 0.45
_OUTDONE = 0.25  # how much better another face must follow the sound
_LEAST_SPOKEN_SECONDS = 0.5
# Frames that are judged together.
_WORDS, _PHRASE, _SENTENCE = 1 * FPS, 2 * FPS, 5 * FPS


class _Match:
    """A mouth beside the movements that are heard, as sums over the frames round each of its own."""

    def __init__(self, stretch: Segment, heard: np.ndarray, voiced: np.ndarray, late: float) -> None:
        reach, each_frame = round(UNNOTICED_SECONDS * SPEECH_RATE), np.s_[:: SPEECH_RATE // FPS]
        times = stretch.times + round(late * SPEECH_RATE) / SPEECH_RATE
        _, mouth, sound = fast_changes(times, weighted_shapes(stretch.measures["shape"]), heard, reach)
        sounds = [sound[shift:][: len(mouth)][each_frame] for shift in range(2 * reach + 1)]
        self._shared = np.column_stack([(mouth[each_frame] * rows).sum(axis=1) for rows in sounds])
        self._powers = np.square([mouth[each_frame], sounds[reach]]).sum(axis=2).T
        self._voiced = voiced[stretch.frames.start : stretch.frames.stop]

    def spoken_seconds(self, frames: int) -> np.ndarray:
        return _sums(self._voiced, frames) / FPS

    def correlation(self, frames: int) -> np.ndarray:
        powers = _sums(self._powers + SHAPE_STILLNESS**2, frames)
        return _sums(self._shared, frames).max(axis=1) / np.sqrt(powers.prod(axis=1))

    def is_still(self, frames: int) -> np.ndarray:
        seen, heard = _sums(self._powers, frames).T
        return seen < _STILL**2 * heard


class Speakers:
    """Doubt counts for a face: it goes only if it is still, or unlike the sound for long, or outdone."""

    def __init__(
        self, stretches: Sequence[Segment], heard: np.ndarray, voiced: np.ndarray, late: float
    ) -> None:
        """`voiced` is for each frame of the video, and the sound is so many seconds `late`."""
        self._heard, self._voiced, self._late = heard, voiced, late
        self._best = np.full(len(voiced), -1.0)
        for stretch in stretches:
            heartbeat()
            best = self._best[stretch.frames.start : stretch.frames.stop]
            np.maximum(best, _Match(stretch, heard, voiced, late).correlation(_PHRASE), out=best)

    def others_speak(self, stretch: Segment) -> np.ndarray:
        match = _Match(stretch, self._heard, self._voiced, self._late)
        best = self._best[stretch.frames.start : stretch.frames.stop]
        expected = _USUAL - _CHANCE / np.sqrt(match.spoken_seconds(_SENTENCE) + 1e-6)
        verdicts = {
            _WORDS: match.is_still(_WORDS),
            _PHRASE: match.correlation(_PHRASE) < best - _OUTDONE,
            _SENTENCE: match.correlation(_SENTENCE) < expected,
        }
        bad = np.zeros(len(stretch), bool)
        for frames, against in verdicts.items():
            # A verdict turns only when most of its frames call for it, so the fault begins earlier.
            bad |= dilate(
                against & (match.spoken_seconds(frames) >= _LEAST_SPOKEN_SECONDS), frames // 3, frames // 3
            )
        return bad

    def is_doubtful(self, clip: Segment) -> bool:
        return bool(_Match(clip, self._heard, self._voiced, self._late).correlation(len(clip))[0] < _WEAK)


def _sums(rows: np.ndarray, count: int) -> np.ndarray:
    """Over so many rows round each. Near an end, the first or last so many."""
    count = min(count, len(rows))
    totals = np.insert(rows.cumsum(axis=0, dtype=float), 0, 0, axis=0)
    starts = (np.arange(len(rows)) - count // 2).clip(0, len(rows) - count)
    return totals[starts + count] - totals[starts]
