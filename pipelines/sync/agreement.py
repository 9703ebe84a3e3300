"""How well what is seen of a mouth agrees with what is heard, and at what offset."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lipsync_models.timing import SPEECH_RATE as RATE
from pipelines.media.timing import interpolate_rows, smooth_rows

FURTHEST_SECONDS, UNNOTICED_SECONDS = 0.7, 0.06
SHAPE_WEIGHTS = np.array([1, 0.5, 0.5, 0.25])  # opening, width, jaw, fullness
SHAPE_STILLNESS = 0.005
MIN_OFFSET_CONFIDENCE = 0.15  # the confidence from which an offset is to be trusted

_OPENING_IN_FULLNESS, _WIDTH_IN_FULLNESS = 1.25, 0.6
_TREND_SECONDS = 0.2  # slower changes say that someone speaks, but hardly when
_CURVE_SECONDS, _CURVE_POINTS_PER_SECOND = 0.6, 5
_SPEAKING = 0.15  # of the mean power of what is heard
_CHANCE = 0.85  # the best correlation of unrelated speech, times the root of its length in seconds


@dataclass(frozen=True)
class Agreement:
    offset_ms: int | None
    """Positive when the sound is late. None if the mouth is still or nothing is said."""
    confidence: float
    """From 0, which chance could give, to 1."""
    curve: list[tuple[float, float | None]]
    """Moments, and the correlation round each at that offset; none where nothing moves or is said."""


def weighted_shapes(shapes: np.ndarray) -> np.ndarray:
    """Correct and weight the face mesh's (frames, 4) shapes, for comparison with weighted predictions.

    That mesh takes teeth for lip, so part of a mouth's opening and width shows up as fullness.
    """
    fullness = shapes[:, 3:]
    return (shapes + fullness * (_OPENING_IN_FULLNESS, _WIDTH_IN_FULLNESS, 0, 0)) * SHAPE_WEIGHTS


def agreement(times: np.ndarray, seen: np.ndarray, heard: np.ndarray, stillness: float) -> Agreement:
    """Compare a row of `seen` for each of the `times` with a row of `heard` for each step of a track.

    Movement smaller than `stillness` is noise.
    """
    return pooled_agreement([(times, seen)], heard, stillness)


def pooled_agreement(
    mouths: Iterable[tuple[np.ndarray, np.ndarray]], heard: np.ndarray, stillness: float
) -> Agreement:
    """The same for several mouths, each with its times, that share one offset."""
    reach = round(FURTHEST_SECONDS * RATE)
    parts = [fast_changes(times, seen, heard, reach) for times, seen in mouths]
    steps, mouth, sound = (np.concatenate(each) for each in zip(*parts, strict=True))
    # Each mouth has its own stretch of `sound`, which is longer by the reach at both ends.
    rows = np.arange(len(steps)) + np.repeat(2 * reach * np.arange(len(parts)), [len(p[0]) for p in parts])
    correlations = np.array([np.vdot(mouth, sound[rows + shift]) for shift in range(2 * reach + 1)]) / len(
        steps
    )
    mouth_power = np.square(mouth).sum(axis=1).mean()
    if min(mouth_power, np.square(sound).sum() / len(steps)) < stillness**2:
        return Agreement(None, 0.0, [])
    best = int(correlations.argmax())
    sound_powers = np.square(sound[rows + best]).sum(axis=1, keepdims=True)
    sound_power = sound_powers.mean()
    correlation = correlations[best] / np.sqrt((mouth_power + stillness**2) * (sound_power + stillness**2))
    activity = smooth_rows(sound_powers, _TREND_SECONDS * RATE)
    spoken_seconds = max((activity > _SPEAKING * sound_power).sum(), 1) / RATE
    chance = min(_CHANCE / np.sqrt(spoken_seconds), 0.99)
    # The best offset in reach is no peak if it is the furthest.
    confidence = max(correlation - chance, 0) / (1 - chance) if 0 < best < 2 * reach else 0
    return Agreement(
        round(1000 * (_peak(correlations, best) - reach) / RATE),
        round(float(confidence), 3),
        _curve(steps, mouth, sound[rows + best], stillness),
    )


def correlation_in_step(seen: np.ndarray, heard: np.ndarray, stillness: float) -> float:
    """For rows at the same steps: how well they agree as they are, give or take what nobody notices."""
    reach = round(UNNOTICED_SECONDS * RATE)
    mouth, sound = _detail(seen), np.pad(_detail(heard), ((reach, reach), (0, 0)))
    shared = max(np.vdot(mouth, sound[shift:][: len(mouth)]) for shift in range(2 * reach + 1))
    powers = [np.square(rows).sum() + len(mouth) * stillness**2 for rows in (mouth, sound)]
    return round(max(float(shared / np.sqrt(np.prod(powers))), 0.0), 3)


def pooled_in_step(
    mouths: Sequence[tuple[np.ndarray, np.ndarray]], heard: np.ndarray, stillness: float
) -> float:
    """The same for several mouths, each with its times. A longer one counts for more."""
    parts = [_at_steps(times, seen) for times, seen in mouths]
    each = [
        correlation_in_step(seen, heard.take(steps, axis=0, mode="clip"), stillness) for steps, seen in parts
    ]
    return float(np.average(each, weights=[len(steps) for steps, _ in parts]))


def fast_changes(
    times: np.ndarray, seen: np.ndarray, heard: np.ndarray, reach: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The steps that `times` span, the quick changes seen in them, and those heard within `reach` of them."""
    steps, mouth = _at_steps(times, seen)
    sound = heard.take(np.arange(steps[0] - reach, steps[-1] + reach + 1), axis=0, mode="clip")
    return steps, _detail(mouth), _detail(sound)


def _at_steps(times: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    steps = np.arange(round(times[0] * RATE), round(times[-1] * RATE) + 1)
    return steps, interpolate_rows(seen, np.interp(steps / RATE, times, np.arange(len(times))))


def _detail(rows: np.ndarray) -> np.ndarray:
    return rows - smooth_rows(rows, _TREND_SECONDS * RATE)


def _peak(values: np.ndarray, best: int) -> float:
    """Between the steps: the top of a parabola."""
    if not 0 < best < len(values) - 1:
        return best
    before, top, after = values[best - 1 : best + 2]
    return best + float((after - before) / (2 * (2 * top - before - after)))


def _curve(
    steps: np.ndarray, mouth: np.ndarray, sound: np.ndarray, stillness: float
) -> list[tuple[float, float | None]]:
    products = np.column_stack(
        [(a * b).sum(axis=1) for a, b in ((mouth, sound), (mouth, mouth), (sound, sound))]
    )
    shared, *powers = smooth_rows(products, _CURVE_SECONDS * RATE).T
    correlations = shared / np.sqrt(np.prod(np.add(powers, stillness**2), axis=0))
    telling = np.max(powers, axis=0) > (2 * stillness) ** 2
    return [
        (int(steps[index]) / RATE, round(float(correlations[index]), 3) if telling[index] else None)
        for index in range(0, len(steps), RATE // _CURVE_POINTS_PER_SECOND)
    ]
