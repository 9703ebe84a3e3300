"""A dataset on storage: Parquet shards that never change, and an index for each version of it.

`clips/` holds the shards of the current version, `shelved/` all others, and `parts/` unfinished work.
"""

import json
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace

import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from lipsync_models import audio
from lipsync_models.crops import CropSpec
from lipsync_models.timing import FPS
from pipelines import storage
from pipelines.dataset import fingerprints, tables
from pipelines.dataset.curation.config import CurationConfig
from pipelines.dataset.schema import Reject
from pipelines.errors import LipsyncError, UnusableFile
from pipelines.utils.threads import map_in_threads

FORMAT, VERSION = "lipsync-dataset", 2
TIMED_VERSION = 3
"""Of a dataset with timed lines, which a program that knows only version 2 would drop when it compacts."""
INDEX, SOURCES, REJECTS, PAGE = "dataset.json", "sources.parquet", "rejects.parquet", "report.html"
CLIPS, SHELVED, PARTS, VERSIONS = "clips", "shelved", "parts", "versions"
_OUR_FILE = re.compile(r"[a-z]+-[0-9a-f]{16}\.parquet")
_FILE_OF_A_VERSION = re.compile(rf"[0-9a-f]{{16}}/({INDEX}|{SOURCES}|{REJECTS})")


class UnknownVersion(UnusableFile):
    """The dataset is another one, or has forgotten the version."""


def is_part(name: str) -> bool:
    return name.startswith("part-")


@dataclass(frozen=True)
class Shard:
    """One Parquet file, of one split."""

    name: str
    split: str
    clips: int
    frames: int


@dataclass(frozen=True)
class Dataset:
    """One version of a dataset. It reads the same whatever is published after it."""

    location: str
    crop: CropSpec
    fingerprint: str = ""
    """Names the version. It is empty until there is one."""
    shards: list[Shard] = field(default_factory=list)
    curation: CurationConfig = field(default_factory=CurationConfig)
    """The settings that were last used."""
    audio_features: str = audio.FEATURES
    version: int = VERSION
    published: float = 0.0

    @classmethod
    def open(cls, location: str, fingerprint: str | None = None) -> "Dataset":
        """The current version, or the one with this fingerprint."""
        location = storage.absolute(location)
        if not storage.exists(storage.join(location, INDEX)):
            raise LipsyncError(
                f"{location}: not a dataset (it has no {INDEX}); make one with `lipsync shard`"
            )
        current = cls._read(location, storage.join(location, INDEX))
        if fingerprint in (None, current.fingerprint):
            return current
        if not storage.exists(path := storage.join(location, VERSIONS, str(fingerprint), INDEX)):
            raise UnknownVersion(location, f"is at version {current.fingerprint}, and does not have that one")
        return cls._read(location, path)

    @classmethod
    def _read(cls, location: str, path: str) -> "Dataset":
        try:
            index = json.loads(storage.read_text(path))
            if index["format"] != FORMAT or index["version"] not in (1, VERSION, TIMED_VERSION):
                raise UnusableFile(
                    path, f"is a version {index['version']} {index['format']}", "upgrade lipsync"
                )
            return TypeAdapter(cls).validate_python({**index, "location": location})
        except (json.JSONDecodeError, KeyError, TypeError, ValidationError) as error:
            raise UnusableFile(path, "not a dataset index") from error

    def path(self, *names: str) -> str:
        return storage.join(self.location, *names)

    def table(self, name: str) -> str:
        return self.path(name) if self.version == 1 else self.path(VERSIONS, self.fingerprint, name)

    def split(self, name: str) -> list[Shard]:
        return [shard for shard in self.shards if shard.split == name and shard.clips]

    def rejects(self) -> list[Reject]:
        return [Reject(**row) for row in tables.rows_of(self.table(REJECTS))]

    def read(self, name: str, rows: range, columns: Sequence[str] | None = None) -> pa.Table:
        """Some rows of a shard or a part. A shard may be moved at any moment, so it is looked for twice."""
        folders = (PARTS,) if is_part(name) else (CLIPS, SHELVED, CLIPS)
        for folder in folders:
            with suppress(UnusableFile, FileNotFoundError):
                return tables.read_clips(self.path(folder, name), rows, columns)
        advice = "once it is deleted, `lipsync shard` makes it again"
        raise UnusableFile(self.path(folders[0], name), "is missing or damaged", advice)

    def files_in(self, folder: str) -> list[str]:
        """Whatever else lies there is not ours to read, move or delete."""
        return [name for name in storage.list_files(self.path(folder)) if _OUR_FILE.fullmatch(name)]

    def publish_next_version(
        self, shards: list[Shard], contents: Mapping[str, bytes], lines: str | None = None
    ) -> "Dataset":
        """Publish the next version, with its tables. Writing the index is the moment at which it appears.

        `lines` is a fingerprint of the timed lines, if there are any.
        """
        version = TIMED_VERSION if lines else VERSION
        fingerprint = fingerprints.version_fingerprint(self.crop, [shard.name for shard in shards], lines)
        new = replace(self, fingerprint=fingerprint, shards=shards, version=version, published=time.time())
        # A training run may have started on format version 1, which kept no index under its fingerprint.
        files = {self.path(VERSIONS, self.fingerprint, INDEX): self._index()} if self.version == 1 else {}
        files |= {new.path(name): content for name, content in contents.items()}  # copies, for people
        files |= {new.table(name): content for name, content in contents.items()}
        files |= dict.fromkeys((new.table(INDEX), new.path(INDEX)), new._index())
        with storage.leased(self.location, wait=True) as lease:
            self._require_current()
            new._bring_in()
            for location, content in files.items():
                lease.require()
                storage.write_bytes(location, content)
            new._tidy()
        return new

    def tidy(self) -> None:
        """Leave just the current version's shards in `clips/`, for programs that read the whole folder."""
        if set(self.files_in(CLIPS)) != {shard.name for shard in self.shards}:
            with storage.leased(self.location, wait=True):
                self._tidy()

    def _tidy(self) -> None:
        present, current = set(self.files_in(CLIPS)), Dataset.open(self.location)
        if current.version > 1:  # in version 1, an interrupted run's shards wait there
            current._move(present - {shard.name for shard in current.shards}, CLIPS, SHELVED)
            current._bring_in()

    def lost_shards(self) -> set[str]:
        return {shard.name for shard in self.shards} - {*self.files_in(CLIPS), *self.files_in(SHELVED)}

    def forget_other_versions(self) -> None:
        """The indexes go first, so that no version is ever left with only some of its shards."""
        with storage.leased(self.location, wait=True):
            self._require_current()
            self._tidy()
            names = filter(_FILE_OF_A_VERSION.fullmatch, storage.list_files(self.path(VERSIONS)))
            for version in {name.partition("/")[0] for name in names} - {self.fingerprint}:
                storage.remove(self.path(VERSIONS, version))
            self.remove(SHELVED, list(set(self.files_in(SHELVED)) - {shard.name for shard in self.shards}))
            self.remove(PARTS, self.files_in(PARTS))

    def remove(self, folder: str, names: Sequence[str]) -> None:
        map_in_threads(lambda name: storage.remove_file(self.path(folder, name)), names)

    def _require_current(self) -> None:
        if storage.exists(self.path(INDEX)) and Dataset.open(self.location).published != self.published:
            raise LipsyncError(f"another command has just changed {self.location}; run this one again")

    def _bring_in(self) -> None:
        if absent := {shard.name for shard in self.shards} - set(self.files_in(CLIPS)):
            if lost := absent - set(self.files_in(SHELVED)):
                raise UnusableFile(
                    self.path(CLIPS, min(lost)), "is missing", "`lipsync shard` makes it again"
                )
            self._move(absent, SHELVED, CLIPS)

    def _move(self, names: set[str], origin: str, target: str) -> None:
        def move(name: str) -> None:
            storage.move(self.path(origin, name), self.path(target, name))

        map_in_threads(move, list(names))

    def _index(self) -> bytes:
        index = {"format": FORMAT, "fps": FPS, **asdict(self)}
        del index["location"]
        return json.dumps(index, indent=1).encode()
