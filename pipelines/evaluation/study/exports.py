"""Reading the files that viewers send back, and keeping one of each viewer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from pipelines import storage
from pipelines.errors import UnusableFile, one_line
from pipelines.evaluation.study.key import FOLDER, Key, key_location, read_key

FORMAT, VERSION = "lipsync-ratings", 1
MEASURES, SCALE = ("sync", "quality", "overall"), (1, 5)

# Tools may write a 4 as 4.0 or "4", but `true` must not pass for a 1.
Grade = Annotated[int, Field(ge=SCALE[0], le=SCALE[1]), BeforeValidator(str)]
Name = Annotated[str, Field(pattern=r"^[0-9a-f-]{1,64}$")]


@dataclass(frozen=True)
class Rating:
    sync: Grade
    quality: Grade
    overall: Grade


@dataclass(frozen=True)
class Answer:
    """One viewer's, about one pair."""

    clips: dict[Name, Rating]
    preferred: Name


@dataclass(frozen=True)
class _Header:
    format: str
    version: int


@dataclass(frozen=True)
class Export:
    study: Name
    viewer: Name
    revision: int
    """How often the viewer had answered, which orders their exports whatever their clock says."""
    pairs: dict[Name, Answer]


@dataclass
class Returns:
    """Each file is in one of `counted`, `repeated` and `refused`, by its location."""

    keys: dict[str, Key] = field(default_factory=dict)
    counted: dict[str, Export] = field(default_factory=dict)
    repeated: dict[str, str] = field(default_factory=dict)
    """With the file of the same viewer that counts instead."""
    refused: dict[str, str] = field(default_factory=dict)
    """With the cause."""


def read_exports(evaluation: str, locations: Sequence[str]) -> Returns:
    if not storage.list_files(storage.join(evaluation, FOLDER)):
        raise UnusableFile(evaluation, "has no study", "give the folder that `lipsync study` was given")

    @cache
    def key_of(study: str) -> Key | None:
        return read_key(key) if storage.exists(key := key_location(evaluation, study)) else None

    returns = Returns()
    by_viewer: dict[tuple[str, str], dict[str, Export]] = defaultdict(dict)
    for location in dict.fromkeys(_files(locations)):
        try:
            export = _parse(location)
            returns.keys[export.study] = _fitting(key_of(export.study), export, location)
            by_viewer[export.study, export.viewer][location] = export
        except (UnusableFile, OSError) as error:
            returns.refused[location] = one_line(error).removeprefix(f"{location}: ")
    for exports in by_viewer.values():
        _keep_latest(exports, returns)
    return returns


def _files(locations: Sequence[str]) -> Iterator[str]:
    for location in locations:
        names = [
            name for name in storage.list_files(location) if not PurePosixPath(name).name.startswith(".")
        ]
        yield from [storage.join(location, name) for name in names] or [location]


def _parse(location: str) -> Export:
    if storage.is_folder(location):
        raise UnusableFile(location, "is an empty folder")
    text = storage.read_text(location)
    try:
        header = TypeAdapter(_Header).validate_json(text)
        if header.format != FORMAT:
            raise UnusableFile(location, "is not an export of ratings")
        if header.version != VERSION:
            raise UnusableFile(location, f"is an export of version {header.version}", "upgrade lipsync")
        return TypeAdapter(Export).validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        place = ascii(".".join(map(str, first["loc"])))[1:-1]
        value = "" if isinstance(first["input"], dict | list) else f" is {str(first['input'])!r:.40}"
        detail = f"{place}{value}: {first['msg']}" if place else first["msg"]
        raise UnusableFile(location, "is damaged, edited or not an export", detail) from error


def _fitting(key: Key | None, export: Export, location: str) -> Key:
    if not key:
        raise UnusableFile(location, "is of another study", f"this evaluation has no key for {export.study}")
    for name, answer in export.pairs.items():
        if name not in key.pairs:
            cause = f"the study has no pair {name}"
        elif answer.clips.keys() != key.pairs[name].clips.keys():
            cause = f"the clips of pair {name} are not the study's"
        elif answer.preferred not in answer.clips:
            cause = f"the preferred clip is not one of pair {name}"
        else:
            continue
        raise UnusableFile(location, "is damaged or edited", cause)
    return key


def _keep_latest(exports: dict[str, Export], returns: Returns) -> None:
    revision = max(export.revision for export in exports.values())
    latest = [location for location, export in exports.items() if export.revision == revision]
    if any(exports[location] != exports[latest[0]] for location in latest):
        cause = f"its viewer's latest exports disagree; keep one of {', '.join(latest)}"
        returns.refused |= dict.fromkeys(exports, cause)
    else:
        returns.counted[latest[0]] = exports.pop(latest[0])
        returns.repeated |= dict.fromkeys(exports, latest[0])
