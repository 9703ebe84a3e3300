"""Means of answers, with intervals that allow for strict viewers and for easy pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from pipelines.evaluation.intervals import mean_of

FEWEST_VIEWERS, FEWEST_PAIRS = 5, 3


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: tuple[float, float] | None
    """Of 95%, for other viewers watching other pairs."""


def estimate(
    values: Sequence[float], viewers: Sequence[str], pairs: Sequence[str], scale: tuple[int, int]
) -> Estimate:
    """Each value has its viewer and its pair, and lies within the scale."""
    answers, counts = np.array(values, float), (len(set(viewers)), len(set(pairs)))
    mean = float(answers.mean())
    # Answers that are all the same say nothing about how much answers vary.
    if counts[0] < FEWEST_VIEWERS or counts[1] < FEWEST_PAIRS or not np.ptp(answers):
        return Estimate(mean, None)
    by_viewer, by_pair = (mean_of(answers, groups).variance() for groups in (viewers, pairs))
    by_answer = answers.var(ddof=1) / len(answers)
    # Both hold the answers' own noise. With few groups, taking it off once can take off too much.
    variance = max(by_viewer + by_pair - by_answer, by_viewer, by_pair, by_answer)
    return Estimate(mean, _wilson(mean, variance, float(stdtrit(min(counts) - 1, 0.975)), scale))


def _wilson(mean: float, variance: float, quantile: float, scale: tuple[int, int]) -> tuple[float, float]:
    """Answers vary less near an end of their scale, so there it reaches further towards the middle."""
    low, high = scale
    pull = quantile**2 * variance / ((mean - low) * (high - mean))
    centre = (mean + pull * (low + high) / 2) / (1 + pull)
    reach = (quantile**2 * variance + (pull * (high - low) / 2) ** 2) ** 0.5 / (1 + pull)
    return centre - reach, centre + reach
