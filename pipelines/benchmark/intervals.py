"""Confidence intervals by the jackknife over videos: pairs that share a video are not independent."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from lipsync_models.frechet import frechet_distance

FEWEST_VIDEOS = 10
"""For a Fréchet distance. The frames of fewer are too alike, however many they are."""
WANTED_ROWS, FEWEST_ROWS = 2, 1.5
"""For each feature. With no more rows than features, the covariance is not even defined."""


class TooFew(ValueError):
    """A sample too small for its figure to mean anything."""


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    replicates: np.ndarray
    """The same with each video, or each group of them, left out."""

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Of two that were made from the same videos."""
        return Estimate(self.value - other.value, self.replicates - other.replicates)

    def interval(self) -> tuple[float, float] | None:
        """Of 95%. One video gives none."""
        if (count := len(self.replicates)) < 2:
            return None
        reach = float(stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * self.replicates.var()))
        return self.value - reach, self.value + reach


def mean_of(values: np.ndarray, videos: Sequence[str]) -> Estimate:
    groups = np.unique(videos, return_inverse=True)[1]
    sums, counts = np.bincount(groups, values), np.bincount(groups)
    others = (values.sum() - sums) / (len(values) - counts) if len(counts) > 1 else np.zeros(0)
    return Estimate(float(values.mean()), others)


def frechet_of(drawn: Sequence[tuple[str, np.ndarray]], real: Sequence[tuple[str, np.ndarray]]) -> Estimate:
    """Each entry is a video's name, and the features of some of its frames."""
    videos = sorted({video for video, _ in drawn} & {video for video, _ in real})
    if len(videos) < FEWEST_VIDEOS:
        raise TooFew(f"needs at least {FEWEST_VIDEOS} videos")
    group_of = {video: number % FEWEST_VIDEOS for number, video in enumerate(videos)}
    samples = []
    for entries in (drawn, real):
        kept = [(group_of[video], rows) for video, rows in entries if video in group_of]
        features = np.concatenate([rows for _, rows in kept])
        groups = np.concatenate([[group] * len(rows) for group, rows in kept])
        fewest = max(
            round(FEWEST_ROWS * features.shape[1]), features.shape[1] + np.bincount(groups).max() + 1
        )
        if len(features) < fewest:
            raise TooFew(f"needs at least {fewest} frames, and has {len(features)}")
        samples.append((features, groups))

    def without(group: int) -> float:
        return frechet_distance(*(features[groups != group] for features, groups in samples))

    return Estimate(without(-1), np.array(list(map(without, range(FEWEST_VIDEOS)))))
