"""What a catalog keeps in its folder: a record for each output, and the table of results."""

import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines import storage
from pipelines.errors import UnusableFile

FORMAT, VERSION = "lipsync-catalog", 1
TABLE = "results.parquet"

SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("id", "status", "video", "audio", "output", "model", "error")),
        *((name, pa.int64()) for name in ("frames", "frames_dubbed", "frames_added")),
        ("seconds", pa.float64()),
    ],
    metadata={"format": FORMAT, "version": str(VERSION)},
)


@dataclass(frozen=True)
class Result:
    id: str
    status: str
    """`dubbed` in this run, `kept` from an earlier one, `stale` (kept, but by another model) or `failed`."""
    video: str
    audio: str
    output: str | None = None
    model: str | None = None
    error: str | None = None
    frames: int | None = None
    frames_dubbed: int | None = None
    frames_added: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Dub:
    """The figures of a dub's report that the table has."""

    frames: int
    frames_dubbed: int
    frames_added: int
    seconds: float


@dataclass(frozen=True)
class Record:
    """Written just before its output appears, so that no output is ever without one.

    The size tells whether the file that is there is the one that the record speaks of.
    """

    inputs: str
    model: str
    size: int
    dub: Dub


def output_location(folder: str, id: str) -> str:
    return storage.join(folder, f"{id}.mp4")


def record_of_output(folder: str, id: str) -> Record | None:
    """The record of the output that is there, if the catalog wrote it."""
    location, output = _record_location(folder, id), output_location(folder, id)
    if not storage.exists(location) or not storage.exists(output):
        return None
    try:
        stored = json.loads(storage.read_text(location))
        if (stored["format"], stored["version"]) != (FORMAT, VERSION):
            raise UnusableFile(location, f"is a version {stored['version']} record", "upgrade lipsync")
        records = [Record(**{**entry, "dub": Dub(**entry["dub"])}) for entry in stored["records"]]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise UnusableFile(location, "not a catalog record") from error
    size = storage.size(output)
    return next((record for record in records if record.size == size), None)


def write_record(folder: str, id: str, record: Record) -> None:
    """The present output's record is kept too, in case the new output never arrives."""
    records = [asdict(entry) for entry in (record, record_of_output(folder, id)) if entry]
    stored = {"format": FORMAT, "version": VERSION, "records": records}
    storage.write_bytes(_record_location(folder, id), json.dumps(stored).encode())


def refuse_foreign_table(folder: str) -> None:
    location = storage.join(folder, TABLE)
    if not storage.exists(location):
        return
    with storage.open_file(location) as file:
        try:
            metadata = pq.read_schema(file).metadata
        except pa.ArrowInvalid:
            metadata = None
    if metadata != SCHEMA.metadata:
        raise UnusableFile(
            location, "was not written by this version of lipsync", "move it, or choose another --out"
        )


def table_bytes(results: Sequence[Result]) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist([asdict(result) for result in results], SCHEMA), buffer)
    return buffer.getvalue()


def _record_location(folder: str, id: str) -> str:
    return storage.join(folder, ".records", f"{id}.json")
