"""Running jobs on Ray actors, each of which loads its models once. Call it within `cluster.connect`."""

import os
from bisect import insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Generic, TypeVar

from pipelines import cluster
from pipelines.errors import LipsyncError, one_line

Job = TypeVar("Job")
Result = TypeVar("Result")

ATTEMPTS = 3


class WorkerLost(LipsyncError):
    """In place of the result of a job that lost its worker at every attempt."""


@dataclass(frozen=True)
class Slot:
    """What one worker has."""

    cpus: int = 1
    gpus: float = 0


def slots(jobs: int, workers: int | None = None, per_gpu: int = 0) -> list[Slot]:
    """By default one for each CPU. As many as `per_gpu` allows share the GPUs, and the rest do without."""
    nodes = [(cpus, gpus) for cpus, gpus in cluster.node_resources() if cpus] or [(1, 0)]
    wanted = min(workers or sum(cpus for cpus, _ in nodes), jobs)
    on_gpus = min(wanted, sum(min(cpus, gpus * per_gpu) for cpus, gpus in nodes))
    share = 1 / -(-on_gpus // sum(gpus for _, gpus in nodes)) if on_gpus else 0
    cpus_each = 1 if workers else max(min(cpus for cpus, _ in nodes) // wanted, 1)
    return [Slot(cpus_each, share)] * on_gpus + [Slot(cpus_each)] * (wanted - on_gpus)


@dataclass(order=True)
class _Entry(Generic[Job]):
    weight: float
    seniority: int
    job: Job = field(compare=False)
    losses: int = field(default=0, compare=False)


class Backlog(Generic[Job]):
    """Jobs that wait. The heaviest start first, and equal ones in the order in which they came."""

    def __init__(self, jobs: Iterable[Job] = (), weight: float = 0) -> None:
        self._seniorities = count(0, -1)
        self.entries = sorted(_Entry(weight, next(self._seniorities), job) for job in jobs)

    def add(self, job: Job, weight: float) -> None:
        insort(self.entries, _Entry(weight, next(self._seniorities), job))


def run_on_workers(
    make_worker: Callable[[], Callable[[Job], Result]], backlog: Backlog[Job], places: Sequence[Slot]
) -> Iterator[tuple[Job, Result | WorkerLost]]:
    """Each job with its result, as they finish. The caller may add to the backlog in between.

    A job goes only to a worker that is free, so none waits behind another or for a node that is gone.
    """
    import ray
    from ray.exceptions import RayError, RayTaskError

    maker, actors = ray.put(make_worker), ray.remote(_Actor)  # a model then travels once to each node
    calls: dict[Any, tuple[Any, Slot, _Entry[Job] | None]] = {}
    idle: list[tuple[Any, Slot]] = []
    failed_starts, any_gpu = 0, any(slot.gpus for slot in places)

    def start(slot: Slot) -> None:
        actor = actors.options(num_cpus=slot.cpus, num_gpus=slot.gpus).remote(slot)
        calls[actor.start.remote(maker)] = actor, slot, None

    try:
        for slot in places:
            start(slot)
        while backlog.entries or any(entry for _, _, entry in calls.values()):
            idle.sort(key=lambda worker: worker[1].gpus)
            while idle and backlog.entries:
                actor, slot = idle.pop()
                # Beside GPUs, a worker without one would be the last to finish a heavy job.
                taken = backlog.entries.pop(0 if any_gpu and not slot.gpus else -1)
                calls[actor.run.remote(taken.job)] = actor, slot, taken
            (call,), _ = ray.wait(list(calls))
            actor, slot, entry = calls.pop(call)
            try:
                result = ray.get(call)
            except RayTaskError as error:
                raise LipsyncError(one_line(error)) from error
            except RayError as error:
                ray.kill(actor)
                start(slot)
                if not entry:
                    if (failed_starts := failed_starts + 1) == ATTEMPTS * len(places):
                        raise LipsyncError(f"Ray's workers die as they start: {one_line(error)}") from error
                elif (losses := entry.losses + 1) < ATTEMPTS:
                    insort(backlog.entries, _Entry(entry.weight, entry.seniority, entry.job, losses))
                else:
                    yield entry.job, WorkerLost(f"its worker was lost {losses} times: {one_line(error)}")
                continue
            failed_starts = 0
            idle.append((actor, slot))
            if entry:
                yield entry.job, result
    finally:
        for actor, *_ in [*calls.values(), *idle]:
            ray.kill(actor)


class _Actor:
    def __init__(self, slot: Slot) -> None:
        """This comes before the worker's imports. Torch and OpenCV read it, and the codecs follow OpenCV."""
        os.environ.update(OMP_NUM_THREADS=str(slot.cpus), OPENCV_FOR_THREADS_NUM=str(slot.cpus))
        if not slot.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""

    def start(self, make_worker: Callable[[], Callable[[Any], Any]]) -> None:
        self._work = make_worker()

    def run(self, job: Any) -> Any:
        return self._work(job)
