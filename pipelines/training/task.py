"""What a model brings to the one training loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from lipsync_models.steps import Learner
from lipsync_models.weights import Network
from pipelines.dataset.clips import Clip
from pipelines.dataset.stream import ClipPool


@dataclass(frozen=True)
class Optimisation:
    """Settings for Adam."""

    learning_rate: float
    betas: tuple[float, float] = (0.9, 0.999)
    decay: bool = False
    """Warm up briefly, then fall to zero along a cosine. Otherwise the rate is constant."""

    def rate(self, progress: float) -> float:
        if not self.decay:
            return self.learning_rate
        return float(self.learning_rate * min(1, 0.05 + progress / 0.03) * (1 + np.cos(np.pi * progress)) / 2)


@dataclass(frozen=True)
class Validation:
    metrics: dict[str, float]
    shortfall: float
    """The one figure by which checkpoints are compared. Lower is better."""
    frame: np.ndarray
    """RGB samples for a person to look at."""


class Task(Protocol):
    networks: Mapping[str, Network]
    """The networks that learn, by kind. The first is the model that the run is for."""
    optimisation: Mapping[str, Optimisation]
    columns: Sequence[str]
    """Those of the dataset that samples are made from."""
    frames_per_sample: int

    def to(self, device: torch.device) -> None: ...

    def sample(self, pool: ClipPool, count: int, rng: np.random.Generator) -> Any:
        """A named tuple of tensors, with `count` samples."""

    def step(self, learners: Mapping[str, Learner], batch: Any, progress: float) -> dict[str, Tensor]: ...

    def validate(self, clips: Sequence[Clip], device: torch.device) -> Validation: ...


@runtime_checkable
class Remembering(Protocol):
    """A task whose samples depend on its earlier ones. On resuming, it is taken through those again."""

    def pass_over(self, pool: ClipPool, count: int, rng: np.random.Generator) -> object:
        """Have the effect that `sample` would have, without its cost."""


def to_device(batch: Any, device: torch.device) -> Any:
    return type(batch)(*(tensor.to(device) for tensor in batch))


def mean_terms(
    terms: Sequence[Mapping[str, Tensor | float]], weights: Sequence[int] | None = None
) -> dict[str, float]:
    """The mean of each term, over the entries that have it."""
    weights = weights or [1] * len(terms)
    means = {}
    for name in dict.fromkeys(name for entry in terms for name in entry):
        pairs = [
            (float(entry[name]), weight)
            for entry, weight in zip(terms, weights, strict=True)
            if name in entry
        ]
        means[name] = sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
    return means
