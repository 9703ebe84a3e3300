"""Reading and validating the files that viewers export from the page, and keeping each viewer's latest.

`page.js` writes the exports. The field names of `ViewerExport`, `PairAnswer` and `Rating` are its JSON keys.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from pipelines import storage
from pipelines.errors import UnusableFile, one_line
from pipelines.evaluation.study.key import KEYS_FOLDER, StudyKey, key_location, read_key

EXPORT_FORMAT = "lipsync-ratings"
EXPORT_VERSION = 1
RATING_CRITERIA = ("sync", "quality", "overall")
GRADE_RANGE = (1, 5)

# Validating the text accepts a 4 that a tool rewrote as 4.0 or "4", but does not take `true` for a 1.
_Grade = Annotated[int, Field(ge=GRADE_RANGE[0], le=GRADE_RANGE[1]), BeforeValidator(str)]
_Id = Annotated[str, Field(pattern=r"^[0-9a-f-]{1,64}$")]


@dataclass(frozen=True)
class Rating:
    """One viewer's grades for one clip."""

    sync: _Grade
    quality: _Grade
    overall: _Grade


@dataclass(frozen=True)
class PairAnswer:
    """One viewer's ratings of a pair's clips, and the clip that they prefer, by blinded name."""

    clips: dict[_Id, Rating]
    preferred: _Id


@dataclass(frozen=True)
class _Header:
    format: str
    version: int


@dataclass(frozen=True)
class ViewerExport:
    """The content of one exported file."""

    study: _Id
    viewer: _Id
    revision: int
    """How many answers the viewer had given. This orders their exports, whatever their clock says."""
    pairs: dict[_Id, PairAnswer]


@dataclass
class CollectedExports:
    """The files given to `tally`. Each is in one of `counted`, `repeated` and `refused`, by its location."""

    keys: dict[str, StudyKey] = field(default_factory=dict)
    """The keys of the studies that the exports belong to, by study id."""
    counted: dict[str, ViewerExport] = field(default_factory=dict)
    repeated: dict[str, str] = field(default_factory=dict)
    """The value is the file of the same viewer that counts instead."""
    refused: dict[str, str] = field(default_factory=dict)
    """The value is the cause."""


def read_exports(evaluation: str, locations: Sequence[str]) -> CollectedExports:
    """Read exports from files and folders, and check them against the keys in the evaluation's folder."""
    if not storage.list_files(storage.join(evaluation, KEYS_FOLDER)):
        raise UnusableFile(evaluation, "has no study", "give the folder that `lipsync study` was given")

    @cache
    def find_key(study_id: str) -> StudyKey | None:
        location = key_location(evaluation, study_id)
        return read_key(location) if storage.exists(location) else None

    collected = CollectedExports()
    by_viewer: dict[tuple[str, str], dict[str, ViewerExport]] = defaultdict(dict)
    for location in dict.fromkeys(_expand_folders(locations)):
        try:
            export = _parse_export(location)
            key = find_key(export.study)
            if not key:
                raise UnusableFile(
                    location, "is of another study", f"this evaluation has no key for {export.study}"
                )
            if mismatch := _find_mismatch(export, key):
                raise UnusableFile(location, "is damaged or edited", mismatch)
            collected.keys[export.study] = key
            by_viewer[export.study, export.viewer][location] = export
        except (UnusableFile, OSError) as error:
            collected.refused[location] = one_line(error).removeprefix(f"{location}: ")
    for exports in by_viewer.values():
        _count_latest(exports, collected)
    return collected


def _expand_folders(locations: Sequence[str]) -> Iterator[str]:
    """Yield the visible files in each folder. Any other location, even an empty folder, is yielded itself."""
    for location in locations:
        names = [
            name for name in storage.list_files(location) if not PurePosixPath(name).name.startswith(".")
        ]
        if not names:
            yield location
        for name in names:
            yield storage.join(location, name)


def _parse_export(location: str) -> ViewerExport:
    if storage.is_folder(location):
        raise UnusableFile(location, "is an empty folder")
    text = storage.read_text(location)
    try:
        header = TypeAdapter(_Header).validate_json(text)
        if header.format != EXPORT_FORMAT:
            raise UnusableFile(location, "is not an export of ratings")
        if header.version != EXPORT_VERSION:
            raise UnusableFile(location, f"is an export of version {header.version}", "upgrade lipsync")
        return TypeAdapter(ViewerExport).validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        # The file comes from a stranger, so its text is escaped before it reaches a terminal.
        path = ascii(".".join(map(str, first["loc"])))[1:-1]
        value = "" if isinstance(first["input"], dict | list) else f" is {str(first['input'])!r:.40}"
        detail = f"{path}{value}: {first['msg']}" if path else first["msg"]
        raise UnusableFile(location, "is damaged, edited or not an export", detail) from error


def _find_mismatch(export: ViewerExport, key: StudyKey) -> str | None:
    """Describe the first answer that does not fit the study's key, if there is one."""
    for name, answer in export.pairs.items():
        if name not in key.pairs:
            return f"the study has no pair {name}"
        if answer.clips.keys() != key.pairs[name].clips.keys():
            return f"the clips of pair {name} are not the study's"
        if answer.preferred not in answer.clips:
            return f"the preferred clip is not one of pair {name}"
    return None


def _count_latest(exports: dict[str, ViewerExport], collected: CollectedExports) -> None:
    """Count the latest of one viewer's exports, or refuse them all if several are latest and differ."""
    revision = max(export.revision for export in exports.values())
    latest = [location for location, export in exports.items() if export.revision == revision]
    if any(exports[location] != exports[latest[0]] for location in latest):
        cause = f"its viewer's latest exports disagree; keep one of {', '.join(latest)}"
        collected.refused |= dict.fromkeys(exports, cause)
    else:
        collected.counted[latest[0]] = exports.pop(latest[0])
        collected.repeated |= dict.fromkeys(exports, latest[0])
