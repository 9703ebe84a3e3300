"""A replay buffer for samples that cost much more to make than to learn from."""

from collections import deque
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Sample = tuple[Tensor, ...]


class ReplayBuffer:
    """Holds the latest samples, so that each is used several times.

    Samples are made lazily. A resumed run can thus add all those of its past at little cost, and makes only
    the ones that it picks again.
    """

    def __init__(self, capacity: int) -> None:
        self._slots: deque[tuple[_LazySamples, int]] = deque(maxlen=capacity)

    def __len__(self) -> int:
        return len(self._slots)

    def add(self, count: int, make: Callable[[], list[Sample]]) -> None:
        """Add the `count` samples that `make` will return when one of them is needed."""
        group = _LazySamples(make)
        self._slots.extend((group, index) for index in range(count))

    def sample(self, count: int, rng: np.random.Generator) -> list[Tensor]:
        """Pick samples at random, and return one stacked tensor for each place in their tuples."""
        newest, _ = self._slots[-1]
        newest.get()  # now, or its function would hold on to clips that have left the pool
        slots = (self._slots[index] for index in rng.integers(len(self), size=count))
        chosen = [group.get()[index] for group, index in slots]
        return [torch.stack(column) for column in zip(*chosen, strict=True)]


class _LazySamples:
    def __init__(self, make: Callable[[], list[Sample]]) -> None:
        self._content: Callable[[], list[Sample]] | list[Sample] = make

    def get(self) -> list[Sample]:
        if callable(self._content):
            self._content = self._content()
        return self._content
