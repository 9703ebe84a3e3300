"""A dataset whose rows are made from chosen rows of another. Training reads it like any other."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import pyarrow as pa

from pipelines.dataset.source_index import SourceEntry
from pipelines.dataset.sources import HELD_OUT_SHARE
from pipelines.dataset.store import Dataset, Shard
from pipelines.dataset.tables import CLIPS_PER_GROUP
from pipelines.errors import LipsyncError


class StoredClip(NamedTuple):
    """Where a row is, and where it lies in its video."""

    file: str
    row: int
    first_frame: int
    frames: int
    source_frames: int


class _Timed(Protocol):
    @property
    def frames(self) -> int: ...


Row = TypeVar("Row", bound=_Timed)


@dataclass(frozen=True, kw_only=True)
class Subset(Dataset):
    """It has one shard for each split, named after it."""

    whole: Dataset
    speaker: str

    @classmethod
    def of(cls, whole: Dataset, speaker: str, rows: Mapping[str, Sequence[_Timed]], **more: Any) -> Self:
        shards = [
            Shard(split, split, len(own), sum(row.frames for row in own)) for split, own in rows.items()
        ]
        fields: dict[str, Any] = {**vars(whole), "shards": shards, "rows": rows, **more}
        return cls(whole=whole, speaker=speaker, **fields)


def with_val(rows: dict[str, list[Row]], what: str) -> dict[str, list[Row]]:
    """A speaker's few long videos may all be in train. `what` names one row, for an error."""
    if rows["val"]:
        return rows
    if len(train := rows["train"]) == 1:
        raise LipsyncError(f"there is only one {what}, and training needs another to validate on; add videos")
    held_out = ceil(HELD_OUT_SHARE * len(train))
    return rows | {"train": train[:-held_out], "val": train[-held_out:]}


def clips_of(dataset: Dataset, videos: Sequence[SourceEntry]) -> list[list[StoredClip]]:
    """Those of each video."""
    places = [
        [(rows.file, rows.first + row) for rows in video.footage.rows for row in range(rows.clips)]
        for video in videos
    ]
    wanted = sorted(place for own in places for place in own)
    table = gathered(dataset, wanted, StoredClip._fields[2:])
    clips = {at: StoredClip(*at, **row) for at, row in zip(wanted, table.to_pylist(), strict=True)}
    return [[clips[place] for place in own] for own in places]


def gathered(dataset: Dataset, places: Iterable[tuple[str, int]], columns: Sequence[str] | None) -> pa.Table:
    """These rows of these files. Each is copied, which frees the others of its group."""
    return pa.concat_tables(
        dataset.read(file, range(rows[0], rows[-1] + 1), columns).take([row - rows[0] for row in rows])
        for file, rows in _runs(places)
    )


def _runs(places: Iterable[tuple[str, int]]) -> Iterator[tuple[str, list[int]]]:
    """Rows that one request fetches with no group to spare."""
    name, rows = "", list[int]()
    for file, row in places:
        if rows and not (file == name and 0 < row - rows[-1] <= CLIPS_PER_GROUP):
            yield name, rows
            rows = []
        name = file
        rows.append(row)
    yield name, rows
