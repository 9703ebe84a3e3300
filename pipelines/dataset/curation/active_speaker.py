"""Deciding, frame by frame, whether a tracked face is the one speaking.

The lips model predicts mouth movements from the audio, and these are correlated with each face's own over
sliding windows. A face has the benefit of the doubt. It is kept unless its mouth is still during speech,
stays uncorrelated with the audio for several seconds, or another face in the frame matches the audio better.
"""

from collections.abc import Sequence

import numpy as np

from lipsync_models.timing import FPS, SPEECH_RATE
from pipelines.dataset.curation.segments import Segment
from pipelines.sync.agreement import SHAPE_STILLNESS, UNNOTICED_SECONDS, fast_changes, weighted_shapes
from pipelines.utils.progress import heartbeat
from pipelines.utils.spans import dilate

_STILL_WINDOW_FRAMES = 1 * FPS
_RIVAL_WINDOW_FRAMES = 2 * FPS
_UNCORRELATED_WINDOW_FRAMES = 5 * FPS
_MIN_VOICED_SECONDS = 0.5  # a window with less speech is never held against a face

_STILL_RATIO = 0.25  # of the movement that the audio predicts
_RIVAL_MARGIN = 0.25  # how much better another face's correlation must be
_SPEAKER_CORRELATION = 0.55  # what a real speaker usually reaches
_CORRELATION_ERROR = 0.6  # after one second of speech; it shrinks with the square root of the time
_WEAK_CORRELATION = 0.45


class _MouthMatch:
    """Compares a segment's mouth with the predicted movements.

    Each method returns one value for each frame, computed over a `window` of so many frames around it.
    """

    def __init__(
        self, segment: Segment, predicted: np.ndarray, voiced: np.ndarray, offset_seconds: float
    ) -> None:
        max_lag = round(UNNOTICED_SECONDS * SPEECH_RATE)  # the best of these small lags counts
        each_frame = np.s_[:: SPEECH_RATE // FPS]
        times = segment.times + round(offset_seconds * SPEECH_RATE) / SPEECH_RATE
        shapes = weighted_shapes(segment.measures["shape"])
        _, seen, expected = fast_changes(times, shapes, predicted, max_lag)
        lagged = [expected[lag:][: len(seen)][each_frame] for lag in range(2 * max_lag + 1)]
        self._products = np.column_stack([(seen[each_frame] * rows).sum(axis=1) for rows in lagged])
        self._powers = np.square([seen[each_frame], lagged[max_lag]]).sum(axis=2).T  # seen, and predicted
        self._voiced = voiced[segment.frames.start : segment.frames.stop]

    def voiced_seconds(self, window: int) -> np.ndarray:
        return _window_sums(self._voiced, window) / FPS

    def correlation(self, window: int) -> np.ndarray:
        powers = _window_sums(self._powers + SHAPE_STILLNESS**2, window)
        return _window_sums(self._products, window).max(axis=1) / np.sqrt(powers.prod(axis=1))

    def is_still(self, window: int) -> np.ndarray:
        seen, predicted = _window_sums(self._powers, window).T
        return seen < _STILL_RATIO**2 * predicted


class ActiveSpeakerDetector:
    """Tells which of a video's faces are not speaking, and when."""

    def __init__(
        self, segments: Sequence[Segment], predicted: np.ndarray, voiced: np.ndarray, offset_seconds: float
    ) -> None:
        """Find how well the best of the `segments` matches the audio in each frame.

        `predicted` is the (steps, 4) weighted mouth movements for the whole audio, at `SPEECH_RATE`. `voiced`
        says for each frame of the video whether there is speech. The audio is `offset_seconds` late.
        """
        self._predicted, self._voiced, self._offset_seconds = predicted, voiced, offset_seconds
        self._best_correlation = np.full(len(voiced), -1.0)
        for segment in segments:
            heartbeat()
            best = self._best_correlation[segment.frames.start : segment.frames.stop]
            np.maximum(best, self._match(segment).correlation(_RIVAL_WINDOW_FRAMES), out=best)

    def is_not_speaking(self, segment: Segment) -> np.ndarray:
        """Return for each frame of a segment whether the speech is someone else's."""
        match = self._match(segment)
        best = self._best_correlation[segment.frames.start : segment.frames.stop]
        voiced_seconds = match.voiced_seconds(_UNCORRELATED_WINDOW_FRAMES)
        min_correlation = _SPEAKER_CORRELATION - _CORRELATION_ERROR / np.sqrt(voiced_seconds + 1e-6)
        failures = (
            (_STILL_WINDOW_FRAMES, match.is_still(_STILL_WINDOW_FRAMES)),
            (_RIVAL_WINDOW_FRAMES, match.correlation(_RIVAL_WINDOW_FRAMES) < best - _RIVAL_MARGIN),
            (_UNCORRELATED_WINDOW_FRAMES, match.correlation(_UNCORRELATED_WINDOW_FRAMES) < min_correlation),
        )
        bad = np.zeros(len(segment), bool)
        for window, failed in failures:
            has_speech = match.voiced_seconds(window) >= _MIN_VOICED_SECONDS
            # A window fails only when most of its frames do, so the fault reaches further than its middle.
            bad |= dilate(failed & has_speech, window // 3, window // 3)
        return bad

    def is_doubtful(self, clip: Segment) -> bool:
        """Return whether a clip as a whole matches the audio only weakly."""
        return bool(self._match(clip).correlation(len(clip))[0] < _WEAK_CORRELATION)

    def _match(self, segment: Segment) -> _MouthMatch:
        return _MouthMatch(segment, self._predicted, self._voiced, self._offset_seconds)


def _window_sums(rows: np.ndarray, window: int) -> np.ndarray:
    """Sum the `window` rows around each row. Near an end the window is moved inwards, not shortened."""
    window = min(window, len(rows))
    totals = np.insert(rows.cumsum(axis=0, dtype=float), 0, 0, axis=0)
    starts = (np.arange(len(rows)) - window // 2).clip(0, len(rows) - window)
    return totals[starts + window] - totals[starts]
