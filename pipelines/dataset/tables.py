"""Writing and reading a dataset's Parquet files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines import storage
from pipelines.dataset import schema
from pipelines.errors import UnusableFile
from pipelines.utils.threads import batched

CLIPS_PER_GROUP = 16
"""A row group is what one request fetches, and what training shuffles."""

_ROWS_AT_ONCE = 8192
_BYTES_PER_REQUEST = 2**22
_BYTES_PER_GLANCE = 2**14  # or reading the small columns would fetch all the crops between them
_SMALL_COLUMNS = {"first_frame", "frames", "source_frames"}


class ClipWriter:
    def __init__(self, file: Path) -> None:
        self._writer = pq.ParquetWriter(file, schema.CLIPS, **schema.PARQUET_OPTIONS)
        self._pending = schema.CLIPS.empty_table()
        self.clips = self.frames = 0

    def add(self, rows: pa.Table) -> None:
        self.clips += len(rows)
        self.frames += sum(rows["frames"].to_pylist())
        self._pending = pa.concat_tables([self._pending, rows.cast(schema.CLIPS)])
        if whole := len(self._pending) // CLIPS_PER_GROUP * CLIPS_PER_GROUP:
            self._writer.write_table(self._pending[:whole], CLIPS_PER_GROUP)
            self._pending = self._pending[whole:]

    def finish(self, **footer: bytes) -> None:
        if len(self._pending):
            self._writer.write_table(self._pending)
        self._writer.add_key_value_metadata(footer)
        self._writer.close()


@storage.with_retries
def read_clips(location: str, rows: range, columns: Sequence[str] | None = None) -> pa.Table:
    is_small = columns is not None and _SMALL_COLUMNS.issuperset(columns)
    with _opened(location, _BYTES_PER_GLANCE if is_small else _BYTES_PER_REQUEST) as file:
        groups = range(rows.start // CLIPS_PER_GROUP, rows[-1] // CLIPS_PER_GROUP + 1)
        table = file.read_row_groups(groups, columns, use_threads=False)
        return table.slice(rows.start % CLIPS_PER_GROUP, len(rows))


@storage.with_retries
def footer_of(location: str, key: str) -> bytes | None:
    with _opened(location) as file:
        return (file.metadata.metadata or {}).get(key.encode())


@storage.with_retries
def columns_of(location: str) -> list[str]:
    with _opened(location) as file:
        return file.schema_arrow.names


def rows_of(location: str, columns: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
    with _opened(location) as file:
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False):
            yield from batch.to_pylist()


def as_parquet(rows: Iterable[dict[str, Any]], columns: pa.Schema) -> bytes:
    rows, content = iter(rows), pa.BufferOutputStream()
    with pq.ParquetWriter(content, columns, compression="zstd") as writer:
        for some in batched(rows, _ROWS_AT_ONCE):
            writer.write_table(pa.Table.from_pylist(some, columns))
    return content.getvalue().to_pybytes()


@contextmanager
def _opened(location: str, block_size: int = _BYTES_PER_REQUEST) -> Iterator[pq.ParquetFile]:
    with storage.open_file(location, block_size) as file:
        try:
            # An Arrow thread that still holds a Python file aborts the process as it exits.
            yield pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
        except (pa.ArrowInvalid, OSError) as error:
            if type(error) not in (pa.ArrowInvalid, OSError) or getattr(error, "errno", None):
                raise  # the storage's fault, not the file's
            raise UnusableFile(location, "not a whole Parquet file") from error
