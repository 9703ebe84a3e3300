"""Streaming the train split through a pool of bounded size, from which samples are drawn.

In each epoch the row groups of all shards are put in a new order and dealt to the workers in turn.
No worker's stream ends, so uneven shards cannot put workers out of step.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import numpy as np

from pipelines.dataset.clips import COLUMNS, Clip, read_clips
from pipelines.dataset.store import Dataset
from pipelines.dataset.tables import CLIPS_PER_GROUP
from pipelines.utils.threads import prefetch

POOL_BYTES = 2 * 2**30
USES_OF_A_FRAME = 4
"""On average, while its clip is in the pool. Decoding costs far more than drawing."""

_OTHER_BYTES_PER_FRAME = 7000  # the row as it was read, and the mel
_GROUPS_AHEAD = 2


@dataclass(frozen=True)
class Position:
    """The oldest clip of a worker's pool. All else about the pool follows from it."""

    group: int
    """Counted over all epochs and workers."""
    clip: int = 0
    uses: int = 0
    """Of frames, since the last clip left."""


def starting_positions(saved: Sequence[Position], workers: int) -> list[Position]:
    """Another number of workers carries on from the first group that the old ones had not finished."""
    if len(saved) == workers:
        return list(saved)
    first = min((position.group for position in saved), default=0)
    return [Position(first + rank) for rank in range(workers)]


class ClipPool:
    """The clips that are held at one moment."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self.clips = clips
        self._ends = np.cumsum([len(clip) for clip in clips])

    def draw(self, count: int, rng: np.random.Generator) -> list[Clip]:
        """In proportion to their length."""
        frames = rng.integers(self._ends[-1], size=count)
        return [self.clips[index] for index in np.searchsorted(self._ends, frames, "right")]

    def draw_by_weight(
        self, count: int, rng: np.random.Generator, weight: Callable[[Clip], float]
    ) -> list[Clip]:
        weights = np.array([weight(clip) for clip in self.clips])
        return [self.clips[index] for index in rng.choice(len(weights), count, p=weights / weights.sum())]


@dataclass(frozen=True)
class WorkerStream:
    """One worker's part of the train split."""

    dataset: Dataset
    seed: int = 0
    rank: int = 0
    workers: int = 1
    columns: Sequence[str] = COLUMNS
    pool_bytes: int = POOL_BYTES

    def pools(self, start: Position, frames_each: int) -> Generator[tuple[ClipPool, Position], None, None]:
        """The pool for each batch, which uses so many frames, and where to start for the batch after it."""
        crop_bytes = 3 * self.dataset.crop.size**2 if "crops" in self.columns else 0
        capacity = self.pool_bytes // (crop_bytes + _OTHER_BYTES_PER_FRAME)
        if sum(shard.frames for shard in self.dataset.split("train")) <= capacity * self.workers:
            pool = ClipPool(self._all_of_it())
            while True:
                yield pool, start
        incoming = self._clips_from(start)
        held: deque[tuple[int, int, Clip]] = deque()
        frames, uses = 0, start.uses

        def fill() -> None:
            nonlocal frames
            while frames < capacity:
                held.append(next(incoming))
                frames += len(held[-1][2])

        fill()
        while True:
            pool = ClipPool([clip for _, _, clip in held])
            uses += frames_each
            while uses >= USES_OF_A_FRAME * (oldest := len(held[0][2])):
                held.popleft()
                frames, uses = frames - oldest, uses - USES_OF_A_FRAME * oldest
                fill()
            yield pool, Position(held[0][0], held[0][1], uses)

    def _all_of_it(self) -> list[Clip]:
        """Read this worker's part of data that fits in memory, which is then decoded only once.

        Clips are dealt in turn, so that every worker has the same mix of speakers.
        """
        shards = self.dataset.split("train")
        turn = self.rank % sum(shard.clips for shard in shards)  # workers may outnumber the clips
        clips = []
        for shard in shards:
            if rows := range(turn, shard.clips, self.workers):
                clips += read_clips(self.dataset, shard, rows, self.columns)
            turn = (turn - shard.clips) % self.workers
        return clips

    def _clips_from(self, start: Position) -> Iterator[tuple[int, int, Clip]]:
        groups = [
            (shard, range(first, min(first + CLIPS_PER_GROUP, shard.clips)))
            for shard in self.dataset.split("train")
            for first in range(0, shard.clips, CLIPS_PER_GROUP)
        ]

        @lru_cache(1)
        def order(epoch: int) -> np.ndarray:
            return np.random.default_rng([self.seed, epoch]).permutation(len(groups))

        def read(number: int) -> tuple[int, list[Clip]]:
            epoch, place = divmod(number, len(groups))
            shard, rows = groups[order(epoch)[place]]
            return number, read_clips(self.dataset, shard, rows, self.columns)

        for number, clips in prefetch(map(read, count(start.group, self.workers)), _GROUPS_AHEAD):
            for index in range(start.clip if number == start.group else 0, len(clips)):
                yield number, index, clips[index]
