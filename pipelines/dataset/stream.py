"""Streaming the train split through a pool of bounded size, from which training samples are drawn.

In each epoch the row groups of all shards are shuffled and dealt to the workers in turn. A worker's pool is a
sliding window over its clips: new ones come in as the oldest have been used enough. No worker's stream ends,
so uneven shards cannot put workers out of step. Data that fits in the pools is read just once.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count

import numpy as np

from pipelines.dataset.clips import DEFAULT_COLUMNS, Clip, read_clips
from pipelines.dataset.store import Dataset
from pipelines.dataset.tables import CLIPS_PER_GROUP
from pipelines.utils.threads import prefetch

POOL_BYTES = 2 * 2**30
"""The default memory budget of one worker's pool."""
USES_PER_FRAME = 4
"""How often a frame is used, on average, while it is in the pool. Decoding costs far more than sampling."""

_OTHER_BYTES_PER_FRAME = 7000  # besides the decoded crop: the row as it was read, and the mel
_PREFETCHED_GROUPS = 2


@dataclass(frozen=True)
class StreamPosition:
    """Where a worker is in its stream: the oldest clip in its pool, from which the whole pool follows.

    Checkpoints store the fields in this order.
    """

    group: int
    """The clip's row group, counted over all epochs and workers."""
    clip: int = 0
    """The clip's row within that group."""
    uses: int = 0
    """How many frames have been used since a clip last left the pool."""


def starting_positions(saved: Sequence[StreamPosition], workers: int) -> list[StreamPosition]:
    """Return where each worker starts, given the positions in a checkpoint, if there are any.

    A different number of workers carries on from the first row group that the old ones had not finished.
    """
    if len(saved) == workers:
        return list(saved)
    first = min((position.group for position in saved), default=0)
    return [StreamPosition(first + rank) for rank in range(workers)]


class ClipPool:
    """The clips that a worker holds in memory at one moment."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self.clips = clips
        self._ends = np.cumsum([len(clip) for clip in clips])

    def draw(self, count: int, rng: np.random.Generator) -> list[Clip]:
        """Sample clips with replacement, in proportion to their length."""
        frames = rng.integers(self._ends[-1], size=count)
        return [self.clips[index] for index in np.searchsorted(self._ends, frames, "right")]

    def draw_by_weight(
        self, count: int, rng: np.random.Generator, weight: Callable[[Clip], float]
    ) -> list[Clip]:
        """Sample clips with replacement, in proportion to `weight(clip)`."""
        weights = np.array([weight(clip) for clip in self.clips])
        return [self.clips[index] for index in rng.choice(len(weights), count, p=weights / weights.sum())]


@dataclass(frozen=True)
class WorkerStream:
    """One worker's share of the train split."""

    dataset: Dataset
    seed: int = 0
    rank: int = 0
    workers: int = 1
    columns: Sequence[str] = DEFAULT_COLUMNS
    pool_bytes: int = POOL_BYTES

    def pools(
        self, start: StreamPosition, frames_per_batch: int
    ) -> Generator[tuple[ClipPool, StreamPosition], None, None]:
        """Yield, without end, the pool for each batch and the position from which to resume after it."""
        crop_bytes = 3 * self.dataset.crop.size**2 if "crops" in self.columns else 0
        max_frames = self.pool_bytes // (crop_bytes + _OTHER_BYTES_PER_FRAME)
        if sum(shard.frames for shard in self.dataset.split("train")) <= max_frames * self.workers:
            pool = ClipPool(self._read_whole_share())
            while True:
                yield pool, start

        incoming = self._stream_clips(start)
        window: deque[tuple[StreamPosition, Clip]] = deque()
        window_frames = 0

        def fill_window() -> None:
            nonlocal window_frames
            while window_frames < max_frames:
                position, clip = next(incoming)
                window.append((position, clip))
                window_frames += len(clip)

        fill_window()
        uses = start.uses
        while True:
            pool = ClipPool([clip for _, clip in window])
            uses += frames_per_batch
            while uses >= USES_PER_FRAME * len(window[0][1]):
                _, oldest = window.popleft()
                window_frames -= len(oldest)
                uses -= USES_PER_FRAME * len(oldest)
                fill_window()
            yield pool, replace(window[0][0], uses=uses)

    def _read_whole_share(self) -> list[Clip]:
        """Read this worker's share of data that fits in memory, which is then decoded only once.

        Single clips are dealt in turn, so that every worker has the same mix of speakers.
        """
        shards = self.dataset.split("train")
        first_row = self.rank % sum(shard.clips for shard in shards)  # workers may outnumber the clips
        clips = []
        for shard in shards:
            if rows := range(first_row, shard.clips, self.workers):
                clips += read_clips(self.dataset, shard, rows, self.columns)
            first_row = (first_row - shard.clips) % self.workers
        return clips

    def _stream_clips(self, start: StreamPosition) -> Iterator[tuple[StreamPosition, Clip]]:
        """Yield this worker's clips with their positions, from `start` on, epoch after epoch."""
        groups = [
            (shard, range(first, min(first + CLIPS_PER_GROUP, shard.clips)))
            for shard in self.dataset.split("train")
            for first in range(0, shard.clips, CLIPS_PER_GROUP)
        ]

        @lru_cache(1)
        def epoch_order(epoch: int) -> np.ndarray:
            return np.random.default_rng([self.seed, epoch]).permutation(len(groups))

        def read_group(group: int) -> tuple[int, list[Clip]]:
            epoch, index = divmod(group, len(groups))
            shard, rows = groups[epoch_order(epoch)[index]]
            return group, read_clips(self.dataset, shard, rows, self.columns)

        for group, clips in prefetch(map(read_group, count(start.group, self.workers)), _PREFETCHED_GROUPS):
            for row in range(start.clip if group == start.group else 0, len(clips)):
                yield StreamPosition(group, row), clips[row]
