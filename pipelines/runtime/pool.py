"""A pool of Ray actors, each of which loads its models once and then runs one job at a time.

Commands use it through `runtime.batch`. It must be used within `cluster.connect`.
"""

import math
import os
import time
from bisect import insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Generic, TypeVar

from pipelines.errors import (
    InternalError,
    LipsyncError,
    LostResource,
    classify_error,
    log_traceback,
    one_line,
)
from pipelines.runtime import cluster
from pipelines.utils import progress

Job = TypeVar("Job")
Result = TypeVar("Result")

ATTEMPTS = 3
MIN_SECONDS_TO_START = 300

_SECONDS_BETWEEN_CHECKS = 2
_SECONDS_OF_GRACE = 20  # beyond a time limit: a busy node answers late, and storage pauses between its tries


class WorkerLost(LostResource):
    """Stands in for the result of a job that lost its worker at every attempt."""


@dataclass(frozen=True)
class WorkerResources:
    """The CPUs and the share of a GPU that one worker gets."""

    cpus: int = 1
    gpus: float = 0


def plan_workers(jobs: int, workers: int | None = None, per_gpu: int = 0) -> list[WorkerResources]:
    """Return the resources of each worker to start. By default there is one worker for each CPU.

    Up to `per_gpu` workers share each GPU, and the others do without. With fewer jobs than CPUs, each worker
    gets several CPUs.
    """
    nodes = [(cpus, gpus) for cpus, gpus in cluster.node_resources() if cpus] or [(1, 0)]
    wanted = min(workers or sum(cpus for cpus, _ in nodes), jobs)
    on_gpus = min(wanted, sum(min(cpus, gpus * per_gpu) for cpus, gpus in nodes))
    share = 1 / math.ceil(on_gpus / sum(gpus for _, gpus in nodes)) if on_gpus else 0
    cpus_each = 1 if workers else max(min(cpus for cpus, _ in nodes) // wanted, 1)
    return [WorkerResources(cpus_each, share)] * on_gpus + [WorkerResources(cpus_each)] * (wanted - on_gpus)


@dataclass(order=True)
class _QueuedJob(Generic[Job]):
    weight: float
    order: int
    job: Job = field(compare=False)
    losses: int = field(default=0, compare=False)


class Backlog(Generic[Job]):
    """The jobs that wait for a worker. The heaviest start first, and equal ones in the order they came in."""

    def __init__(self, jobs: Iterable[Job] = (), weight: float = 0) -> None:
        self._orders = count(0, -1)
        self._entries = sorted(_QueuedJob(weight, next(self._orders), job) for job in jobs)

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, job: Job, weight: float) -> None:
        """Add a job. Its `weight` is any measure of how long it will take."""
        insort(self._entries, _QueuedJob(weight, next(self._orders), job))

    def take(self, lightest: bool) -> _QueuedJob[Job]:
        """Remove and return the heaviest job, or the lightest."""
        return self._entries.pop(0 if lightest else -1)

    def retry(self, queued: _QueuedJob[Job]) -> bool:
        """Put back a job that lost its worker, unless that has happened too often. Return whether it was."""
        queued.losses += 1
        if queued.losses < ATTEMPTS:
            insort(self._entries, queued)
        return queued.losses < ATTEMPTS


@dataclass(eq=False)
class _Worker(Generic[Job]):
    """A place in the pool. Its actor is replaced when it is lost."""

    resources: WorkerResources
    actor: Any = None
    queued: _QueuedJob[Job] | None = None
    failed_starts: int = 0
    check: Any = None
    """The call that asks the actor how long ago it made progress, until that is answered."""
    progressed_at: float | None = None
    """It is None while the actor waits for a place in the cluster, which has no time limit."""

    def is_stuck(self, time_limit: float) -> bool:
        """Return whether the actor has gone too long without progress, and ask it again.

        A frozen actor does not answer at all. One that waits for a hung disk answers that it is idle.
        """
        import ray

        if self.check and ray.wait([self.check], timeout=0)[0]:
            with suppress(ray.exceptions.RayError):  # its job's own call reports that
                self.progressed_at = max(self.progressed_at or 0, time.monotonic() - ray.get(self.check))
            self.check = None
        self.check = self.check or self.actor.seconds_without_progress.remote()
        limit = time_limit + _SECONDS_OF_GRACE if self.queued else max(time_limit, MIN_SECONDS_TO_START)
        return self.progressed_at is not None and time.monotonic() - self.progressed_at > limit


def run_on_workers(
    make_worker: Callable[[], Callable[[Job], Result]],
    backlog: Backlog[Job],
    plan: Sequence[WorkerResources],
    time_limit: float = math.inf,
) -> Iterator[tuple[Job, Result | WorkerLost]]:
    """Yield each job with its result as it finishes. The caller may add jobs to the backlog meanwhile.

    A job goes only to a worker that is free, so none waits behind another or for a node that is gone. A
    worker that goes `time_limit` seconds without a `progress.heartbeat` counts as lost.
    """
    import ray

    maker = ray.put(make_worker)  # a model then travels once to each node
    actor_class = ray.remote(_Actor)
    workers = [_Worker[Job](resources) for resources in plan]
    any_gpu = any(resources.gpus for resources in plan)
    calls: dict[Any, _Worker[Job]] = {}
    idle: list[_Worker[Job]] = []
    watchdog = _Watchdog(time_limit)

    def start_actor(worker: _Worker[Job]) -> None:
        options = {"num_cpus": worker.resources.cpus, "num_gpus": worker.resources.gpus}
        worker.actor = actor_class.options(**options, max_concurrency=2).remote(worker.resources)
        worker.check = worker.progressed_at = None
        calls[worker.actor.start.remote(maker)] = worker

    try:
        for worker in workers:
            start_actor(worker)
        while backlog or any(worker.queued for worker in workers):
            idle.sort(key=lambda worker: worker.resources.gpus)
            while idle and backlog:
                worker = idle.pop()
                # Beside GPUs, a worker without one would be the last to finish a heavy job.
                worker.queued = backlog.take(lightest=any_gpu and not worker.resources.gpus)
                worker.progressed_at = time.monotonic()
                calls[worker.actor.run.remote(worker.queued.job)] = worker
            worker, result = watchdog.next_outcome(calls)
            queued, worker.queued = worker.queued, None
            if not isinstance(result, _Failed):
                worker.failed_starts = 0
                idle.append(worker)
                if queued:
                    yield queued.job, result
                continue
            error = result.error
            if queued and not isinstance(error, WorkerLost):
                raise error
            ray.kill(worker.actor)
            if not queued:
                worker.failed_starts += 1
            if worker.failed_starts < ATTEMPTS:
                start_actor(worker)
            elif not calls and not idle:
                log_traceback(error, "A worker")
                kind = InternalError if isinstance(error, InternalError) else LostResource
                raise kind(f"no worker could start: {error}")
            if queued and not backlog.retry(queued):
                yield queued.job, WorkerLost(f"its worker was lost {ATTEMPTS} times: {error}")
    finally:
        for worker in workers:
            if worker.actor:
                ray.kill(worker.actor)


@dataclass(frozen=True)
class _Failed:
    """Stands in for the result of a call to an actor that failed."""

    error: LipsyncError


class _Watchdog:
    """Waits for calls to end, and meanwhile checks that their workers make progress."""

    def __init__(self, time_limit: float) -> None:
        self._time_limit, self._checked_at = time_limit, time.monotonic()

    def next_outcome(self, calls: dict[Any, _Worker[Job]]) -> tuple[_Worker[Job], Any]:
        """Wait for a call to end, remove it from `calls`, and return its worker and result or `_Failed`."""
        import ray

        while True:
            done, waiting = ray.wait(list(calls), timeout=_SECONDS_BETWEEN_CHECKS)
            if time.monotonic() - self._checked_at >= _SECONDS_BETWEEN_CHECKS:
                self._checked_at = time.monotonic()
                for call in waiting:
                    if calls[call].is_stuck(self._time_limit):
                        stuck = WorkerLost(f"it made no progress for {self._time_limit:g} s")
                        return calls.pop(call), _Failed(stuck)
            if done:
                worker = calls.pop(done[0])
                try:
                    return worker, ray.get(done[0])
                except ray.exceptions.RayError as error:
                    return worker, _Failed(WorkerLost(one_line(error)))


class _Actor:
    """The Ray actor. A second thread answers `seconds_without_progress` while the first runs a job."""

    def __init__(self, resources: WorkerResources) -> None:
        """Limit the threads and GPUs that libraries use. This must happen before the worker imports them."""
        os.environ.update(OMP_NUM_THREADS=str(resources.cpus), OPENCV_FOR_THREADS_NUM=str(resources.cpus))
        if not resources.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._note_progress()
        progress.heartbeat_listeners.append(self._note_progress)

    def start(self, make_worker: Callable[[], Callable[[Any], Any]]) -> _Failed | None:
        try:
            self._work = make_worker()
        except Exception as error:
            return _Failed(classify_error(error))
        return None

    def run(self, job: Any) -> Any:
        self._note_progress()
        try:
            return self._work(job)
        except Exception as error:
            return _Failed(classify_error(error))

    def seconds_without_progress(self) -> float:
        return time.monotonic() - self._progressed_at

    def _note_progress(self) -> None:
        self._progressed_at = time.monotonic()
