"""Reading a catalog's manifest."""

import csv
import io
import posixpath
import unicodedata
from dataclasses import dataclass

from pipelines import storage
from pipelines.errors import LipsyncError

COLUMNS = ("id", "video", "audio")
_DELIMITERS = ",;\t"
_LONGEST_ID = 200  # bytes; file names end at 255


@dataclass(frozen=True)
class Item:
    id: str
    video: str
    audio: str
    """Absolute locations, or empty where the manifest gives none."""


def read_manifest(location: str) -> list[Item]:
    """The rows of a CSV as a spreadsheet may have saved it. Paths are relative to the manifest."""
    header, rows = _table(location)
    folder = storage.parent(location)
    items, seen = [], dict[str, int]()
    for line, cells in rows:
        where = f"{location}, line {line}"
        if any(cells[len(header) :]):
            raise LipsyncError(
                f"{where}: more cells than the header has; put quotes round a cell with a comma in it"
            )
        row = dict(zip(header, cells, strict=False))
        id, video, audio = (row.get(column, "") for column in COLUMNS)
        _check_id(id, where)
        # Such ids are one and the same file on macOS and Windows.
        if (first := seen.setdefault(unicodedata.normalize("NFC", id).casefold(), line)) != line:
            raise LipsyncError(f"{where}: the id {id!r} is already used on line {first}")
        items.append(Item(id, _resolve(video, folder), _resolve(audio, folder)))
    if not items:
        raise LipsyncError(f"{location}: has a header but no rows")
    return items


def _table(location: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, found under any title, and the rows that hold something, with their line numbers."""
    text = storage.read_text(location)
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        try:
            for _, cells in rows:
                header = [cell.lower() for cell in cells]
                if all(header.count(column) == 1 for column in COLUMNS):
                    return header, [(line, cells) for line, cells in rows if any(cells)]
        except csv.Error as error:
            raise LipsyncError(f"{location}, line {reader.line_num}: {error}") from error
    raise LipsyncError(
        f"{location}: needs a header row that names the columns id, video and audio, once each"
    )


def _check_id(id: str, where: str) -> None:
    if not id:
        raise LipsyncError(f"{where}: the id is empty")
    if id.startswith(".") or set(id) & set("/\\") or min(id) < " " or len(id.encode()) > _LONGEST_ID:
        raise LipsyncError(
            f"{where}: the id {id!r} cannot name a file; "
            f"use no slash or leading dot, and at most {_LONGEST_ID} bytes"
        )


def _resolve(path: str, folder: str) -> str:
    if not path:
        return ""
    if "://" in path or path.startswith(("/", "~/")):
        return storage.absolute(path)
    scheme, separator, base = folder.rpartition("://")
    return scheme + separator + posixpath.normpath(posixpath.join(base, path.replace("\\", "/")))
