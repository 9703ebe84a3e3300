"""Measuring how well a mouth's observed movements agree with those predicted from audio, and at what offset.

Both are arrays with a row for each moment and the same columns, such as weighted mouth shapes or an
expert's embeddings. Observed rows come with their times in seconds. Predicted rows are one for each 20 ms
step of the audio track. Slow trends are removed from both, and what is left is cross-correlated. The peak
gives the offset, and its height above what unrelated speech would reach gives the confidence.

In every function, `stillness` is the size of movement below which a row holds only noise.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lipsync_models.timing import SPEECH_RATE
from pipelines.media.timing import interpolate_rows, smooth_rows

UNNOTICED_SECONDS = 0.06
"""The largest offset that a viewer does not notice."""
SHAPE_WEIGHTS = np.array([1, 0.5, 0.5, 0.25])
"""How much a mouth's opening, width, jaw and fullness count in a comparison."""
SHAPE_STILLNESS = 0.005
"""The `stillness` of weighted mouth shapes, in head sizes."""
MIN_OFFSET_CONFIDENCE = 0.15
"""The confidence from which an offset can be trusted."""

_MAX_SHIFT_STEPS = round(0.7 * SPEECH_RATE)
_FULLNESS_CORRECTION = (1.25, 0.6, 0, 0)  # how much of the measured fullness is added to each measure
_TREND_SECONDS = 0.2  # slower changes say that someone speaks, but hardly when
_CURVE_SMOOTHING_SECONDS = 0.6
_CURVE_POINTS_PER_SECOND = 5
_SPEAKING_POWER_SHARE = 0.15  # a step is speech if it has this share of the predictions' mean power
_CHANCE_CORRELATION = 0.85  # the best that unrelated speech reaches, times the root of its length in seconds


@dataclass(frozen=True)
class Agreement:
    """The offset between a mouth and its audio. The field names are keys in the JSON of `lipsync score`."""

    offset_ms: int | None
    """Positive when the audio is late. None if the mouth is still or nothing is said."""
    confidence: float
    """From 0, which chance could give, to 1."""
    curve: list[tuple[float, float | None]]
    """Times in seconds, each with the local correlation at that offset, or None where nothing moves."""


def weighted_shapes(shapes: np.ndarray) -> np.ndarray:
    """Correct and weight the face mesh's (frames, 4) shapes, for comparison with weighted predictions.

    That mesh takes teeth for lip, so part of a mouth's opening and width shows up as fullness.
    """
    fullness = shapes[:, 3:]
    return (shapes + fullness * _FULLNESS_CORRECTION) * SHAPE_WEIGHTS


def measure_agreement(
    times: np.ndarray, observed: np.ndarray, predicted: np.ndarray, stillness: float
) -> Agreement:
    """Find the offset, of up to 0.7 s either way, at which one mouth agrees best with the predictions."""
    return pooled_agreement([(times, observed)], predicted, stillness)


def pooled_agreement(
    mouths: Iterable[tuple[np.ndarray, np.ndarray]], predicted: np.ndarray, stillness: float
) -> Agreement:
    """Find the one offset that suits several mouths best. Each is its times and its observed rows."""
    parts = [fast_changes(times, observed, predicted, _MAX_SHIFT_STEPS) for times, observed in mouths]
    steps, mouth, expected = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    # Each mouth's part of `expected` has a margin at both ends, so its rows lie further on than in `mouth`.
    last_shift = 2 * _MAX_SHIFT_STEPS
    margins = np.repeat(last_shift * np.arange(len(parts)), [len(part_steps) for part_steps, _, _ in parts])
    rows = np.arange(len(steps)) + margins
    products = np.array([np.vdot(mouth, expected[rows + shift]) for shift in range(last_shift + 1)])
    covariances = products / len(steps)
    mouth_power = np.square(mouth).sum(axis=1).mean()
    if min(mouth_power, np.square(expected).sum() / len(steps)) < stillness**2:
        return Agreement(None, 0.0, [])

    best = int(covariances.argmax())
    aligned = expected[rows + best]
    if 0 < best < last_shift:
        peak = best + _parabola_peak(*covariances[best - 1 : best + 2])
        confidence = _confidence(covariances[best], mouth_power, aligned, stillness)
    else:  # the best shift at the end of the range is no peak
        peak = best
        confidence = 0.0
    offset_ms = round(1000 * (peak - _MAX_SHIFT_STEPS) / SPEECH_RATE)
    return Agreement(offset_ms, confidence, _correlation_curve(steps, mouth, aligned, stillness))


def aligned_correlation(observed: np.ndarray, predicted: np.ndarray, stillness: float) -> float:
    """Return the correlation, from 0 to 1, of rows at the same steps. An unnoticeable offset is allowed."""
    margin = round(UNNOTICED_SECONDS * SPEECH_RATE)
    mouth = _remove_trend(observed)
    audio = np.pad(_remove_trend(predicted), ((margin, margin), (0, 0)))
    product = max(np.vdot(mouth, audio[shift:][: len(mouth)]) for shift in range(2 * margin + 1))
    energies = [np.square(rows).sum() + len(mouth) * stillness**2 for rows in (mouth, audio)]
    return round(max(float(product / np.sqrt(np.prod(energies))), 0.0), 3)


def pooled_aligned_correlation(
    mouths: Sequence[tuple[np.ndarray, np.ndarray]], predicted: np.ndarray, stillness: float
) -> float:
    """Return the mean `aligned_correlation` of several mouths, weighted by their lengths.

    Each mouth is its times and its observed rows.
    """
    parts = [_resample_to_steps(times, observed) for times, observed in mouths]
    correlations = [
        aligned_correlation(observed, predicted.take(steps, axis=0, mode="clip"), stillness)
        for steps, observed in parts
    ]
    return float(np.average(correlations, weights=[len(steps) for steps, _ in parts]))


def fast_changes(
    times: np.ndarray, observed: np.ndarray, predicted: np.ndarray, margin: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the steps that `times` span, and the observed and predicted rows there without their trends.

    The predicted rows run on for `margin` more steps at both ends.
    """
    steps, mouth = _resample_to_steps(times, observed)
    audio = predicted.take(np.arange(steps[0] - margin, steps[-1] + margin + 1), axis=0, mode="clip")
    return steps, _remove_trend(mouth), _remove_trend(audio)


def _resample_to_steps(times: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    steps = np.arange(round(times[0] * SPEECH_RATE), round(times[-1] * SPEECH_RATE) + 1)
    return steps, interpolate_rows(observed, np.interp(steps / SPEECH_RATE, times, np.arange(len(times))))


def _remove_trend(rows: np.ndarray) -> np.ndarray:
    return rows - smooth_rows(rows, _TREND_SECONDS * SPEECH_RATE)


def _parabola_peak(before: float, top: float, after: float) -> float:
    """Return how far from the middle one of three evenly spaced values the parabola through them peaks."""
    return float((after - before) / (2 * (2 * top - before - after)))


def _confidence(covariance: float, mouth_power: float, audio: np.ndarray, stillness: float) -> float:
    """Return how far, from 0 to 1, the correlation exceeds what as much unrelated speech would reach."""
    audio_powers = np.square(audio).sum(axis=1, keepdims=True)
    audio_power = audio_powers.mean()
    correlation = covariance / np.sqrt((mouth_power + stillness**2) * (audio_power + stillness**2))
    speaking = smooth_rows(audio_powers, _TREND_SECONDS * SPEECH_RATE) > _SPEAKING_POWER_SHARE * audio_power
    chance = min(_CHANCE_CORRELATION / np.sqrt(max(speaking.sum(), 1) / SPEECH_RATE), 0.99)
    return round(float(max(correlation - chance, 0) / (1 - chance)), 3)


def _correlation_curve(
    steps: np.ndarray, mouth: np.ndarray, audio: np.ndarray, stillness: float
) -> list[tuple[float, float | None]]:
    products = np.column_stack(
        [(a * b).sum(axis=1) for a, b in ((mouth, audio), (mouth, mouth), (audio, audio))]
    )
    covariances, *powers = smooth_rows(products, _CURVE_SMOOTHING_SECONDS * SPEECH_RATE).T
    correlations = covariances / np.sqrt(np.prod(np.add(powers, stillness**2), axis=0))
    moving = np.max(powers, axis=0) > (2 * stillness) ** 2
    return [
        (int(steps[index]) / SPEECH_RATE, round(float(correlations[index]), 3) if moving[index] else None)
        for index in range(0, len(steps), SPEECH_RATE // _CURVE_POINTS_PER_SECOND)
    ]
