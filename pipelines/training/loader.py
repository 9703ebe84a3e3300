"""One worker's batches. Each follows from the seed, its step and the pool, so any step can be the first."""

from collections.abc import Generator
from itertools import islice
from typing import Any

import numpy as np

from pipelines.dataset.stream import ClipPool, Position, WorkerStream
from pipelines.training.task import Remembering, Task
from pipelines.utils.threads import map_ahead


def batches(
    task: Task,
    share: WorkerStream,
    start: Position,
    first_step: int,
    samples: int,
    passes: int = 1,
    threads: int = 1,
) -> Generator[tuple[list[Any], Position], None, None]:
    """For each step a batch for each pass, with so many `samples` in all, and where the next step starts."""

    def generators(step: int) -> list[np.random.Generator]:
        return np.random.default_rng([share.seed, share.rank, step, 1]).spawn(passes)

    def make(numbered: tuple[int, tuple[ClipPool, Position]]) -> tuple[list[Any], Position]:
        step, (pool, position) = numbered
        return [task.sample(pool, samples // passes, rng) for rng in generators(step)], position

    if not isinstance(task, Remembering):
        return map_ahead(
            make, enumerate(share.pools(start, samples * task.frames_per_sample), first_step), threads
        )
    steps = enumerate(share.pools(Position(share.rank), samples * task.frames_per_sample))
    for step, (pool, _) in islice(steps, first_step):
        for rng in generators(step):
            task.pass_over(pool, samples // passes, rng)
    return map_ahead(make, steps, threads=1)
