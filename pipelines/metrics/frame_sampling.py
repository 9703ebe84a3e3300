"""Which frames of a video go into a Fréchet distance."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class FrameSampling:
    counts: Mapping[str, int] = field(default_factory=dict)
    """By the key of the lens."""
    phase: float = 0.5
    """Where in each of so many equal stretches, from 0 to under 1."""

    def among(self, frames: int, lens: str) -> np.ndarray:
        return ((np.arange(self.counts[lens]) + self.phase) / self.counts[lens] * frames).astype(int)
