"""Running jobs on Ray actors, each of which loads its models once. Call it within `cluster.connect`."""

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
LEAST_SECONDS_TO_START = 300

_SECONDS_BETWEEN_CHECKS = 2
_SECONDS_OF_GRACE = 20  # beyond a time limit: a busy node answers late, and storage pauses between its tries


class WorkerLost(LostResource):
    """In place of the result of a job that lost its worker at every attempt."""


@dataclass(frozen=True)
class WorkerResources:
    """What one worker has."""

    cpus: int = 1
    gpus: float = 0


def plan_workers(jobs: int, workers: int | None = None, per_gpu: int = 0) -> list[WorkerResources]:
    """By default one for each CPU. As many as `per_gpu` allows share the GPUs, and the rest do without."""
    nodes = [(cpus, gpus) for cpus, gpus in cluster.node_resources() if cpus] or [(1, 0)]
    wanted = min(workers or sum(cpus for cpus, _ in nodes), jobs)
    on_gpus = min(wanted, sum(min(cpus, gpus * per_gpu) for cpus, gpus in nodes))
    share = 1 / -(-on_gpus // sum(gpus for _, gpus in nodes)) if on_gpus else 0
    cpus_each = 1 if workers else max(min(cpus for cpus, _ in nodes) // wanted, 1)
    return [WorkerResources(cpus_each, share)] * on_gpus + [WorkerResources(cpus_each)] * (wanted - on_gpus)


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


@dataclass(eq=False)
class _Post(Generic[Job]):
    """A slot, and whichever actor holds it now."""

    slot: WorkerResources
    actor: Any = None
    entry: _Entry[Job] | None = None
    failed_starts: int = 0
    check: Any = None
    """The call that asks the actor how long ago it made progress, until that is answered."""
    progressed_at: float | None = None
    """It is None while the actor waits for a place in the cluster, which has no time limit."""

    def is_stuck(self, time_limit: float) -> bool:
        """A frozen worker does not answer, and one that waits for a hung disk answers that it is idle."""
        import ray

        if self.check and ray.wait([self.check], timeout=0)[0]:
            with suppress(ray.exceptions.RayError):  # its job's own call reports that
                self.progressed_at = max(self.progressed_at or 0, time.monotonic() - ray.get(self.check))
            self.check = None
        self.check = self.check or self.actor.seconds_without_progress.remote()
        limit = time_limit + _SECONDS_OF_GRACE if self.entry else max(time_limit, LEAST_SECONDS_TO_START)
        return self.progressed_at is not None and time.monotonic() - self.progressed_at > limit


def run_on_workers(
    make_worker: Callable[[], Callable[[Job], Result]],
    backlog: Backlog[Job],
    places: Sequence[WorkerResources],
    time_limit: float = math.inf,
) -> Iterator[tuple[Job, Result | WorkerLost]]:
    """Each job with its result, as they finish. The caller may add to the backlog in between.

    A job goes only to a worker that is free, so none waits behind another or for a node that is gone.
    A worker that goes `time_limit` seconds without a `progress.heartbeat` counts as lost.
    """
    import ray

    maker, actors = ray.put(make_worker), ray.remote(_Actor)  # a model then travels once to each node
    posts, any_gpu = [_Post[Job](slot) for slot in places], any(slot.gpus for slot in places)
    calls: dict[Any, _Post[Job]] = {}
    idle: list[_Post[Job]] = []
    watch = _Watch(time_limit)

    def fill(post: _Post[Job]) -> None:
        resources = {"num_cpus": post.slot.cpus, "num_gpus": post.slot.gpus}
        post.actor, post.check = actors.options(**resources, max_concurrency=2).remote(post.slot), None
        post.progressed_at = None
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
                post.progressed_at = time.monotonic()
                calls[post.actor.run.remote(post.entry.job)] = post
            post, result = watch.next_outcome(calls)
            entry, post.entry = post.entry, None
            if not isinstance(result, _Failed):
                post.failed_starts = 0
                idle.append(post)
                if entry:
                    yield entry.job, result
                continue
            error = result.error
            if entry and not isinstance(error, WorkerLost):
                raise error
            ray.kill(post.actor)
            post.failed_starts += not entry
            if post.failed_starts < ATTEMPTS:
                fill(post)
            elif not calls and not idle:
                log_traceback(error, "A worker")
                kind = InternalError if isinstance(error, InternalError) else LostResource
                raise kind(f"no worker could start: {error}")
            if entry and not backlog.take_back(entry):
                yield entry.job, WorkerLost(f"its worker was lost {ATTEMPTS} times: {error}")
    finally:
        for post in posts:
            if post.actor:
                ray.kill(post.actor)


@dataclass(frozen=True)
class _Failed:
    """In place of the result of a call to an actor."""

    error: LipsyncError


class _Watch:
    """Waits for calls to end, and meanwhile checks that their workers make progress."""

    def __init__(self, time_limit: float) -> None:
        self._time_limit, self._checked_at = time_limit, time.monotonic()

    def next_outcome(self, calls: dict[Any, _Post[Job]]) -> tuple[_Post[Job], Any]:
        """Take a call out of `calls`, and return its post with its result or a `_Failed`."""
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
                post = calls.pop(done[0])
                try:
                    return post, ray.get(done[0])
                except ray.exceptions.RayError as error:
                    return post, _Failed(WorkerLost(one_line(error)))


class _Actor:
    def __init__(self, slot: WorkerResources) -> None:
        """This comes before the worker's imports. Torch and OpenCV read it, and the codecs follow OpenCV."""
        os.environ.update(OMP_NUM_THREADS=str(slot.cpus), OPENCV_FOR_THREADS_NUM=str(slot.cpus))
        if not slot.gpus:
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
