"""How many workers train, and with what: at the start, and on whatever nodes are left later."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.errors import LipsyncError

Nodes = Sequence[tuple[int, int]]
"""The CPUs and GPUs of each."""

_MOST_CPUS_BESIDE_A_GPU = 8


@dataclass(frozen=True)
class WorkerLayout:
    workers: int
    cpus_each: int
    on_gpus: bool
    passes: int = 1

    def __str__(self) -> str:
        each = "a GPU" if self.on_gpus else f"{self.cpus_each} CPU{'s' * (self.cpus_each > 1)}"
        return f"1 worker with {each}" if self.workers == 1 else f"{self.workers} workers with {each} each"

    @classmethod
    def first(cls, nodes: Nodes, requested: int | None, batch_size: int, passes: int = 1) -> "WorkerLayout":
        """By default one on each GPU, as many as share the batch evenly; without GPUs, one."""
        cpus, gpus = map(sum, zip(*nodes, strict=True))
        workers = requested or max(n for n in range(1, max(gpus, 1) + 1) if batch_size % (n * passes) == 0)
        if gpus and workers > gpus:
            raise LipsyncError(f"{workers} workers need a GPU each, and the cluster has {gpus}")
        if not (each := _cpus_each(nodes, workers, bool(gpus))):
            raise LipsyncError(f"{workers} workers need a CPU each, and the cluster has {cpus}")
        return cls(workers, each, bool(gpus), passes)

    def on(self, nodes: Nodes, batch_size: int, most: int | None = None) -> "WorkerLayout | None":
        """As much of this crew as these nodes hold. Fewer GPUs take more passes, so that each still fits."""
        usual = batch_size // (self.workers * self.passes)
        for workers in range(most or self.workers, 0, -1):
            if batch_size % workers or not (each := _cpus_each(nodes, workers, self.on_gpus)):
                continue
            share = batch_size // workers
            # An expert needs two samples in a pass.
            sizes = range(usual, min(usual, 2) - 1, -1) if self.on_gpus else [share // self.passes]
            if size := next((size for size in sizes if share % size == 0), None):
                return WorkerLayout(workers, each, self.on_gpus, share // size)
        return None


def _cpus_each(nodes: Nodes, workers: int, on_gpus: bool) -> int:
    """The most with which all fit, or 0."""

    def places(each: int) -> int:
        return sum(min(cpus // each, gpus) if on_gpus else cpus // each for cpus, gpus in nodes)

    most = _MOST_CPUS_BESIDE_A_GPU if on_gpus else max((cpus for cpus, _ in nodes), default=0)
    return next((each for each in range(most, 0, -1) if places(each) >= workers), 0)
