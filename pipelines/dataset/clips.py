"""A dataset's rows as training sees them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from lipsync_models import audio
from lipsync_models.timing import FPS
from pipelines.dataset.schema import unpack_landmarks, unpack_mel
from pipelines.dataset.store import Dataset, Shard
from pipelines.faces import mouths
from pipelines.faces.face import StabilisedFace
from pipelines.faces.keypoints import Keypoints
from pipelines.faces.landmarks import mouth_opening
from pipelines.faces.tracking import LandmarkSequence
from pipelines.media.crop_clips import decode_crops
from pipelines.speech.track import normalise_loudness
from pipelines.utils.threads import map_in_threads

COLUMNS = ("crops", "mel", "audio", "landmarks")


class Clip:
    """One row, of which each part is decoded when it is first used."""

    def __init__(self, row: pa.Table, crop_size: int, most_frames: int | None = None) -> None:
        """With `most_frames` it is its first frames, and all of its sound."""
        self._row, self._crop_size = row, crop_size
        self._frames = min(frames := row["frames"][0].as_py(), most_frames or frames)
        self._crops: np.ndarray | None = None

    def __len__(self) -> int:
        return self._frames

    @property
    def crops(self) -> np.ndarray:
        if self._crops is None:  # `cached_property` would let only one thread decode at a time
            self._crops = decode_crops(self._row["crops"][0].as_py(), len(self))
        return self._crops

    @cached_property
    def mel(self) -> np.ndarray:
        return unpack_mel(self._values("mel"))

    @cached_property
    def pcm(self) -> np.ndarray:
        return self._values("audio")

    @cached_property
    def source(self) -> str:
        return self._row["source"][0].as_py()

    @cached_property
    def speaker(self) -> str:
        return self._row["speaker"][0].as_py()

    @property
    def transcript(self) -> str:
        return self._row["transcript"][0].as_py() or ""

    @cached_property
    def levelled_mel(self) -> np.ndarray:
        """At the loudness that a dub gives every track."""
        return audio.mel_spectrogram(normalise_loudness(self.pcm / np.float32(32768)))

    @cached_property
    def keypoints(self) -> Keypoints:
        return Keypoints(StabilisedFace(LandmarkSequence(np.arange(len(self)) / FPS, self.landmarks)))

    @cached_property
    def opening(self) -> np.ndarray:
        """How far the mouth is open in each frame."""
        return mouth_opening(self.landmarks)

    @cached_property
    def shapes(self) -> np.ndarray:
        return mouths.shapes_of(self.landmarks)

    @cached_property
    def aperture(self) -> np.ndarray:
        """(frames, 2, 11, 2): the inner edges of the upper and the lower lip, in the crop."""
        return self.landmarks[:, mouths.OUTLINE[[mouths.UPPER_EDGE, mouths.LOWER_EDGE]], :2]

    @property
    def landmarks(self) -> np.ndarray:
        """(frames, 468, 3), in the crop. They are large, so they are unpacked each time."""
        return unpack_landmarks(self._values("landmarks"), self._crop_size)[: len(self)]

    def _values(self, column: str) -> np.ndarray:
        return self._row[column][0].values.to_numpy()


def read_clips(dataset: Dataset, shard: Shard, rows: range, columns: Sequence[str] = COLUMNS) -> list[Clip]:
    table = dataset.read(shard.name, range(rows[0], rows[-1] + 1), ["frames", *columns])
    if rows.step > 1:
        table = table.take(np.arange(0, len(table), rows.step))  # a copy, which frees the other rows
    return [Clip(table.slice(row, 1), dataset.crop.size) for row in range(len(table))]


def spread_rows(dataset: Dataset, split: str, most: int) -> list[pa.Table]:
    """The same rows every time, from all over a split."""
    shards = dataset.split(split)
    firsts = np.cumsum([0] + [shard.clips for shard in shards])

    def row(number: int) -> pa.Table:
        index = int(np.searchsorted(firsts, number, "right")) - 1
        place = int(number - firsts[index])
        return dataset.read(shards[index].name, range(place, place + 1)).take([0])  # frees its group

    return map_in_threads(
        row, np.linspace(0, firsts[-1] - 1, min(most, firsts[-1])).round().astype(int).tolist(), 4
    )


def held_out_clips(dataset: Dataset, split: str, most: int, most_frames: int) -> list[Clip]:
    return [Clip(row, dataset.crop.size, most_frames) for row in spread_rows(dataset, split, most)]
