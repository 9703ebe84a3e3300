"""What the driver tells its workers."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from pipelines.dataset.store import Dataset
from pipelines.training.budget import Budget
from pipelines.training.task import Task


@dataclass(frozen=True)
class Plan:
    make_task: Callable[[], Task]
    dataset: Dataset
    batch_size: int
    """Over all workers together."""
    budget: Budget
    seed: int = 0
    initial_weights: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    provenance: dict[str, str] = field(default_factory=dict)
