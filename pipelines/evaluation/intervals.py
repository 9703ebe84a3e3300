"""Confidence intervals by the jackknife over videos: pairs that share a video are not independent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from lipsync_models.frechet import frechet_distance

FEWEST_VIDEOS = 10
"""For a verdict, and for a Fréchet distance: the frames of fewer are too alike, however many they are."""
WANTED_ROWS, FEWEST_ROWS = 2, 1.5
"""For each feature. With no more rows than features, the covariance is not even defined."""


class TooFew(ValueError):
    """A sample too small for its figure to mean anything."""


class Frames(NamedTuple):
    """The features of some frames of a dub, and of the same frames of its source."""

    video: str
    drawn: np.ndarray
    real: np.ndarray


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    replicates: np.ndarray
    """The same with each video, or each group of them, left out."""

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Of two that were made from the same videos."""
        return Estimate(self.value - other.value, self.replicates - other.replicates)

    def variance(self) -> float:
        return float((len(self.replicates) - 1) * self.replicates.var())

    def interval(self) -> tuple[float, float] | None:
        """Of 95%. One video gives none."""
        if (count := len(self.replicates)) < 2:
            return None
        reach = float(stdtrit(count - 1, 0.975) * np.sqrt(self.variance()))
        return self.value - reach, self.value + reach


def mean_of(values: np.ndarray, videos: Sequence[str]) -> Estimate:
    groups = np.unique(videos, return_inverse=True)[1]
    sums, counts = np.bincount(groups, values), np.bincount(groups)
    others = (values.sum() - sums) / (len(values) - counts) if len(counts) > 1 else np.zeros(0)
    return Estimate(float(values.mean()), others)


def frechet_of(pairs: Sequence[Frames]) -> Estimate:
    videos, numbers = np.unique([each.video for each in pairs], return_inverse=True)
    if len(videos) < FEWEST_VIDEOS:
        raise TooFew(f"needs at least {FEWEST_VIDEOS} videos")
    groups = np.repeat(numbers % FEWEST_VIDEOS, [len(each.drawn) for each in pairs])
    drawn, real = (
        np.concatenate([each.drawn for each in pairs]),
        np.concatenate([each.real for each in pairs]),
    )
    features = drawn.shape[1]
    if len(drawn) < (fewest := max(round(FEWEST_ROWS * features), features + np.bincount(groups).max() + 1)):
        raise TooFew(f"needs at least {fewest} frames, and has {len(drawn)}")
    replicates = [
        frechet_distance(drawn[groups != group], real[groups != group]) for group in range(FEWEST_VIDEOS)
    ]
    return Estimate(frechet_distance(drawn, real), np.array(replicates))
