"""A dataset on disk: Parquet shards, a table of rejects, and an index that is written last."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter, ValidationError

from lipsync_models import audio
from lipsync_models.crops import CropSpec
from lipsync_models.timing import FPS
from pipelines import storage
from pipelines.dataset import schema
from pipelines.dataset.schema import Reject
from pipelines.errors import LipsyncError, UnusableFile

FORMAT, VERSION = "lipsync-dataset", 1
INDEX, CLIPS, REJECTS = "dataset.json", "clips", "rejects.parquet"
_RECORD_KEY = b"lipsync"
_CLIPS_PER_ROW_GROUP = 16


@dataclass(frozen=True)
class Shard:
    """One Parquet file, of one split."""

    name: str
    split: str
    clips: int
    frames: int


@dataclass(frozen=True)
class ShardRecord:
    """What went into a shard. It lies in the shard's own footer, so the two appear together."""

    shard: Shard
    crop: CropSpec
    fingerprints: dict[str, str]
    """Of every video that was tried, by name."""
    rejects: list[Reject]


@dataclass(frozen=True)
class Dataset:
    location: str
    crop: CropSpec
    fingerprint: str
    shards: list[Shard]
    audio_features: str = audio.FEATURES

    @classmethod
    def open(cls, location: str) -> "Dataset":
        location = storage.absolute(location)
        path = storage.join(location, INDEX)
        if not storage.exists(path):
            raise LipsyncError(
                f"{location}: not a dataset (it has no {INDEX}); make one with `lipsync shard`"
            )
        try:
            index = json.loads(storage.read_text(path))
            if (index["format"], index["version"]) != (FORMAT, VERSION):
                raise UnusableFile(
                    path, f"is a version {index['version']} {index['format']}", "upgrade lipsync"
                )
            return TypeAdapter(cls).validate_python({**index, "location": location})
        except (json.JSONDecodeError, KeyError, TypeError, ValidationError) as error:
            raise UnusableFile(path, "not a dataset index") from error

    def publish(self, rejects: Sequence[Reject]) -> None:
        with storage.publishing(storage.join(self.location, REJECTS)) as draft:
            pq.write_table(pa.Table.from_pylist([asdict(r) for r in rejects], schema.REJECTS), draft)
        index = {"format": FORMAT, "version": VERSION, "fps": FPS, **asdict(self)}
        del index["location"]
        storage.write_bytes(storage.join(self.location, INDEX), json.dumps(index, indent=1).encode())

    def split(self, name: str) -> list[Shard]:
        return [shard for shard in self.shards if shard.split == name and shard.clips]

    def rejects(self) -> list[Reject]:
        with storage.open_file(storage.join(self.location, REJECTS)) as file:
            # An Arrow thread that still holds a Python file aborts the process as it exits.
            table = pq.ParquetFile(file, pre_buffer=False).read(use_threads=False)
            return [Reject(**row) for row in table.to_pylist()]

    def read(self, shard: Shard, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """A shard's rows, each as a batch of one."""
        location = storage.join(self.location, CLIPS, shard.name)
        with storage.open_file(location) as file:
            try:
                yield from pq.ParquetFile(file, pre_buffer=False).iter_batches(
                    1, columns=columns, use_threads=False
                )
            except pa.ArrowInvalid as error:
                raise UnusableFile(location, "not a whole shard") from error


class ShardWriter:
    def __init__(self, file: Any) -> None:
        self._writer = pq.ParquetWriter(file, schema.CLIPS, **schema.PARQUET_OPTIONS)
        self._pending: list[dict[str, Any]] = []

    def add(self, row: dict[str, Any]) -> None:
        self._pending.append(row)
        if len(self._pending) == _CLIPS_PER_ROW_GROUP:
            self._flush()

    def finish(self, record: ShardRecord) -> None:
        self._flush()
        self._writer.add_key_value_metadata({_RECORD_KEY: json.dumps(asdict(record))})
        self._writer.close()

    def _flush(self) -> None:
        if self._pending:
            self._writer.write_table(pa.Table.from_pylist(self._pending, schema.CLIPS))
            self._pending = []


def read_records(dataset: str) -> list[ShardRecord]:
    """The records of the shards written so far, whether or not an index lists them yet."""
    folder = storage.join(dataset, CLIPS)
    adapter = TypeAdapter(ShardRecord)
    records = []
    for name in storage.list_files(folder):
        if name.startswith("."):
            continue
        with storage.open_file(storage.join(folder, name)) as file:
            try:
                records.append(adapter.validate_json((pq.read_metadata(file).metadata or {})[_RECORD_KEY]))
            except (pa.ArrowInvalid, KeyError, ValidationError) as error:
                raise UnusableFile(storage.join(folder, name), "not a whole shard", "move it away") from error
    return records
