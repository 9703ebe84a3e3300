"""What a catalog remembers of each output: what it was made from, and how it turned out.

A record is written before its output appears, and never changed. So no output is without one, whenever a run
is killed and however many run at once, and nothing needs a lock.
"""

import json
import posixpath
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pipelines import storage
from pipelines.catalog.manifest import ManifestRow
from pipelines.dubbing.options import report_location
from pipelines.errors import UnusableFile
from pipelines.media import DEFAULT_QUALITY
from pipelines.model_store.identity import ModelIdentity

FORMAT, VERSION = "lipsync-catalog", 3
FOLDER = ".records"
PERHAPS_TOUCHED = "its files changed, or were only touched or moved"

# Version 1 had no settings. These ask for what it did.
_AS_IN_VERSION_1 = {"speaker": "largest", "quality": 19, "codec": "h264", "subtitles": False}


@dataclass(frozen=True, slots=True)
class DubMetrics:
    """Version 1 had only the first four, and version 2 not the last two."""

    frames: int
    frames_dubbed: int
    frames_added: int
    seconds: float
    sync: float | None = None
    offset_ms: int | None = None
    video_seconds: float | None = None
    sound_seconds: float | None = None
    unfit_lines: list[float] | None = None
    annotations_skipped: int | None = None


@dataclass(frozen=True, slots=True)
class Record:
    stamps: str
    contents: str | None
    """Fingerprints of the inputs: of where and how old they are, and, since version 2, of their bytes."""
    settings: dict[str, Any]
    model: str
    size: int
    digest: str | None
    """Of the output."""
    run: float
    """When the run that made it read its manifest."""
    figures: DubMetrics
    review: list[tuple[float, float, str]] = field(default_factory=list)
    strip: str = ""
    """Some frames, as a JPEG in base 64."""
    name: str = ""
    """Of its file, within the folder of records."""
    voice: str | None = None


@dataclass(frozen=True)
class Order:
    """What a row asks for."""

    item: ManifestRow
    stamps: Mapping[str, str]
    model: str
    redo_stale: bool
    run: float
    contents: str | None = None
    """Known only once the inputs have been read."""

    @property
    def fingerprint(self) -> str:
        return storage.fingerprint(
            *((storage.identity(each), self.stamps[each]) for each in self.item.inputs)
        )

    @property
    def settings(self) -> dict[str, Any]:
        """Only those that are not defaults, so that a new option makes no output out of date."""
        item = self.item
        script = {"text": storage.fingerprint(item.text), "voice": _digest_in(item.voice_name)}
        return (script if item.speaks else {}) | {
            name: value
            for name, value in item.options.changes.items()
            if name != "speech" and (name, value) != ("quality", DEFAULT_QUALITY)
        }

    def met_by(self, records: Iterable[Record]) -> Record | None:
        return next((record for record in records if not self.objection(record)), None)

    def conflict(self, record: Record) -> str | None:
        """Say why this row must not replace the output that has this record."""
        if self.item.speaks and "text" not in record.settings:
            return (
                "its audio cell is empty, but its output was dubbed from a sound file; "
                f"fill the cell in again, or delete {self.item.id}.mp4 to have its text spoken"
            )
        return None

    def objection(self, record: Record) -> str | None:
        """Why the output that has this record will not do."""
        if self.run < record.run < time.time():  # a run with a later manifest has overtaken this one
            return None
        if record.settings != self.settings and (
            record.contents or not self.settings.items() <= _AS_IN_VERSION_1.items()
        ):
            keys = ("text", "voice")
            changed = (key for key in keys if record.settings.get(key) != self.settings.get(key))
            return f"its {next(changed, 'settings')} changed"
        if self.redo_stale and not same_model(record.model, self.model):
            return "another model made it"
        if not record.contents:
            old = (
                (posixpath.basename(each), self.stamps[each].partition("|")[0]) for each in self.item.inputs
            )
            return None if record.stamps == storage.fingerprint(*old) else "its files changed"
        if self.contents:
            return None if record.contents == self.contents else "its files changed"
        return None if record.stamps == self.fingerprint else PERHAPS_TOUCHED


def same_model(first: str, second: str) -> bool:
    """Names end in the digest of the weights. Registering those anew makes nothing stale."""
    return _digest_in(first) == _digest_in(second)


def _digest_in(name: str) -> str:
    return ModelIdentity.from_stored(name).digest


def output_location(folder: str, id: str) -> str:
    return storage.join(folder, f"{id}.mp4")


def id_of(name: str) -> str:
    """Version 1 kept `ID.json`, and later ones keep `ID.mp4/FINGERPRINT.json`."""
    return posixpath.splitext(name.partition("/")[0])[0]


def write_record(folder: str, id: str, record: Record) -> Record:
    text = to_json(record)
    name = f"{id}.mp4/{storage.fingerprint(text)}.json"
    storage.write_bytes(storage.join(folder, FOLDER, name), text.encode())
    return replace(record, name=name)


def read_records(folder: str, name: str) -> list[Record]:
    """None if another run has just removed the file."""
    location = storage.join(folder, FOLDER, name)
    try:
        text = storage.read_bytes(location)
    except UnusableFile:
        return []
    try:
        return from_json(text, name)
    except (ValueError, KeyError, TypeError) as error:
        raise UnusableFile(location, "is damaged, or from a later lipsync") from error


def remove_records(folder: str, records: Iterable[Record]) -> None:
    for record in records:
        storage.remove(storage.join(folder, FOLDER, record.name))


def to_json(record: Record) -> str:
    stored = {"format": FORMAT, "version": VERSION, **asdict(record)}
    del stored["name"]
    return json.dumps(stored)


def from_json(text: str | bytes, name: str) -> list[Record]:
    stored = json.loads(text)
    kind = stored.pop("format"), stored.pop("version")
    if kind == (FORMAT, 1):
        return [
            Record(
                old["inputs"],
                None,
                {},
                old["model"],
                old["size"],
                None,
                0,
                DubMetrics(**old["dub"]),
                name=name,
            )
            for old in stored["records"]
        ]
    if kind not in ((FORMAT, 2), (FORMAT, VERSION)):
        raise ValueError(kind)
    return [Record(**{**stored, "figures": DubMetrics(**stored["figures"])}, name=name)]


def by_size(records: Sequence[Record], stamp: str) -> list[Record] | None:
    """The records of an output, if its size is enough to tell them."""
    fitting = _of_size(records, stamp)
    return fitting if len({record.digest for record in fitting}) == 1 else None


def _of_size(records: Sequence[Record], stamp: str) -> list[Record]:
    return [record for record in records if record.size == storage.size_from_stamp(stamp)]


def records_of_output(folder: str, id: str, certain: bool = False) -> list[Record]:
    """A fresh look. None if there is no output; an error if the catalog did not write it.

    The output is read if it has to be `certain`, as before it is replaced.
    """
    output = output_location(folder, id)
    stamp, names = _stamp_if_there(output), _names(folder, id)
    if not stamp:
        if not names and storage.exists(report := report_location(output)):
            raise foreign(report)
        return []
    records = [record for name in (f"{id}.json", *names) for record in read_records(folder, name)]
    if (fitting := by_size(records, stamp)) and not certain:
        return fitting
    if fitting := _of_size(records, stamp):
        digest = storage.digest(output)
        fitting = [r for r in fitting if r.digest == digest] or [r for r in fitting if not r.digest]
    if fitting:
        return fitting
    if (_stamp_if_there(output), _names(folder, id)) != (stamp, names):  # another run is at work here
        return records_of_output(folder, id, certain)
    raise foreign(output)


def _names(folder: str, id: str) -> list[str]:
    files = storage.list_files(storage.join(folder, FOLDER, f"{id}.mp4"))
    return [f"{id}.mp4/{name}" for name in files if name.endswith(".json")]


def _stamp_if_there(location: str) -> str | None:
    return storage.stamp(location) if storage.exists(location) else None


def foreign(location: str) -> UnusableFile:
    return UnusableFile(location, "was edited, or not written by this catalog", "move it away to dub its row")
