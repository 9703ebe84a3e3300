"""What the driver tells its workers."""

from collections.abc import Callable
from dataclasses import dataclass, field

from lipsync_models.expert import Expert
from pipelines.dataset.store import Dataset
from pipelines.dataset.stream import POOL_BYTES
from pipelines.model_store.references import LoadedModel
from pipelines.training.budget import Budget
from pipelines.training.checkpoint import Checkpoint
from pipelines.training.distributed.execution import Execution
from pipelines.training.task import Task


@dataclass(frozen=True)
class TrainingPlan:
    make_task: Callable[[], Task]
    dataset: Dataset
    batch_size: int
    """Over all workers and passes together."""
    budget: Budget
    seed: int = 0
    start: Checkpoint = field(default_factory=Checkpoint)
    """For a new run it holds nothing, or only the weights of `--init`."""
    provenance: dict[str, str] = field(default_factory=dict)
    execution: Execution = field(default_factory=Execution)
    checkpoint_seconds: float = 300
    pool_bytes: int = POOL_BYTES
    loader_threads: int = 1
    expert: LoadedModel[Expert] | None = None
    """The one that `make_task` gives a generator."""
