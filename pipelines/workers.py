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
        self._entries = sorted(_Entry(weight, next(self._seniorities), job) for job in jobs)

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, job: Job, weight: float) -> None:
        insort(self._entries, _Entry(weight, next(self._seniorities), job))

    def take(self, lightest: bool) -> _Entry[Job]:
        return self._entries.pop(0 if lightest else -1)

    def take_back(self, entry: _Entry[Job]) -> bool:
        """One that lost its worker, unless that has happened too often."""
        entry.losses += 1
        if entry.losses < ATTEMPTS:
            insort(self._entries, entry)
        return entry.losses < ATTEMPTS


@dataclass
class _Post(Generic[Job]):
    """A slot, and whichever actor holds it now."""

    slot: Slot
    actor: Any = None
    entry: _Entry[Job] | None = None
    failed_starts: int = 0


def run_on_workers(
    make_worker: Callable[[], Callable[[Job], Result]], backlog: Backlog[Job], places: Sequence[Slot]
) -> Iterator[tuple[Job, Result | WorkerLost]]:
    """Each job with its result, as they finish. The caller may add to the backlog in between.

    A job goes only to a worker that is free, so none waits behind another or for a node that is gone.
    """
    import ray
    from ray.exceptions import RayError, RayTaskError

    maker, actors = ray.put(make_worker), ray.remote(_Actor)  # a model then travels once to each node
    posts, any_gpu = [_Post[Job](slot) for slot in places], any(slot.gpus for slot in places)
    calls: dict[Any, _Post[Job]] = {}
    idle: list[_Post[Job]] = []

    def fill(post: _Post[Job]) -> None:
        post.actor = actors.options(num_cpus=post.slot.cpus, num_gpus=post.slot.gpus).remote(post.slot)
        calls[post.actor.start.remote(maker)] = post

    try:
        for post in posts:
            fill(post)
        while backlog or any(post.entry for post in posts):
            idle.sort(key=lambda post: post.slot.gpus)
            while idle and backlog:
                post = idle.pop()
                # Beside GPUs, a worker without one would be the last to finish a heavy job.
                post.entry = backlog.take(lightest=any_gpu and not post.slot.gpus)
                calls[post.actor.run.remote(post.entry.job)] = post
            (call,), _ = ray.wait(list(calls))
            post = calls.pop(call)
            entry, post.entry = post.entry, None
            try:
                result = ray.get(call)
            except RayError as error:
                if entry and isinstance(error, RayTaskError):
                    raise LipsyncError(one_line(error)) from error
                ray.kill(post.actor)
                post.failed_starts += not entry
                if post.failed_starts < ATTEMPTS:
                    fill(post)
                elif not calls and not idle:
                    raise LipsyncError(f"no worker could start: {one_line(error)}") from error
                if entry and not backlog.take_back(entry):
                    yield entry.job, WorkerLost(f"its worker was lost {ATTEMPTS} times: {one_line(error)}")
                continue
            post.failed_starts = 0
            idle.append(post)
            if entry:
                yield entry.job, result
    finally:
        for post in posts:
            if post.actor:
                ray.kill(post.actor)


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
