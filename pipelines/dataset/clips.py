"""Decoded clips, and a bounded pool of them to draw training samples from."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from pipelines.dataset.schema import unpack_landmarks, unpack_mel
from pipelines.dataset.store import Dataset, Shard
from pipelines.faces import mouths
from pipelines.faces.landmarks import mouth_opening
from pipelines.media.crop_clips import decode_crops

POOL_BYTES = 2 * 2**30
_CLIPS_TO_START = 32


@dataclass(frozen=True, eq=False)
class Clip:
    crops: np.ndarray
    mel: np.ndarray
    opening: np.ndarray
    """How far the mouth is open in each frame."""
    pcm: np.ndarray
    shapes: np.ndarray
    aperture: np.ndarray
    """(frames, 2, 11, 2): the inner edges of the upper and the lower lip, in the crop."""

    def __len__(self) -> int:
        return len(self.crops)

    def cut(self, frames: int) -> "Clip":
        """Its first frames, and all of its sound."""
        crops, opening, shapes, aperture = (
            column[:frames].copy() for column in (self.crops, self.opening, self.shapes, self.aperture)
        )
        return Clip(crops, self.mel, opening, self.pcm, shapes, aperture)


def read_clips(dataset: Dataset, shard: Shard) -> Iterator[Clip]:
    for row in dataset.read(shard, ["crops", "mel", "audio", "landmarks"]):
        mel, pcm, packed = (row[name][0].values.to_numpy() for name in ("mel", "audio", "landmarks"))
        landmarks = unpack_landmarks(packed, dataset.crop.size)
        yield Clip(
            decode_crops(row["crops"][0].as_py()),
            unpack_mel(mel),
            mouth_opening(landmarks),
            pcm.copy(),
            mouths.shapes_of(landmarks),
            landmarks[:, mouths.OUTLINE[[mouths.UPPER_EDGE, mouths.LOWER_EDGE]], :2],
        )


def held_out_clips(dataset: Dataset, split: str, most: int, most_frames: int) -> list[Clip]:
    """The same clips every time, spread over the split's shards and cut to a length."""
    shards = dataset.split(split)[:most]
    whole_split = sum(shard.clips for shard in shards) <= most
    return [
        clip.cut(most_frames)
        for shard in shards
        for clip in islice(read_clips(dataset, shard), None if whole_split else most // len(shards))
    ]


class ClipPool:
    """Holds as many decoded clips as fit, and trades old for new as samples are drawn.

    Decoding costs far more than drawing, so each clip gives many samples while it is held.
    Shards that fit whole are decoded once.
    """

    def __init__(
        self, dataset: Dataset, shards: Sequence[Shard], rng: np.random.Generator, budget: int = POOL_BYTES
    ):
        self._rng = rng
        self._capacity = budget // (3 * dataset.crop.size**2)
        self._fits = sum(shard.frames for shard in shards) <= self._capacity
        self._incoming = self._stream(dataset, shards)
        self._clips: deque[Clip] = deque()
        self._frames = 0
        self._owed = 0  # frames to bring in
        for clip in islice(self._incoming, _CLIPS_TO_START):
            self._add(clip)

    def draw(self, count: int, frames_each: int) -> list[Clip]:
        """Clips chosen in proportion to their length, from which so many frames will be used."""
        filling = self._frames < 0.9 * self._capacity
        self._owed += count * frames_each * 2 if filling else count * frames_each // 4
        while self._owed > 0 and (clip := next(self._incoming, None)):
            self._add(clip)
            self._owed -= len(clip)
        lengths = np.array([len(clip) for clip in self._clips])
        return [self._clips[i] for i in self._rng.choice(len(lengths), count, p=lengths / lengths.sum())]

    def _add(self, clip: Clip) -> None:
        self._clips.append(clip)
        self._frames += len(clip)
        while self._frames > self._capacity and len(self._clips) > 1:
            self._frames -= len(self._clips.popleft())

    def _stream(self, dataset: Dataset, shards: Sequence[Shard]) -> Iterator[Clip]:
        while True:
            for index in self._rng.permutation(len(shards)):
                yield from read_clips(dataset, shards[index])
            if self._fits:
                return
