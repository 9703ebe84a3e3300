"""Reading a list of videos, or of pairs of video and sound, and finding the files that it names."""

import posixpath
import re
import unicodedata
from typing import NamedTuple

from pipelines import storage
from pipelines.dataset.sources import LRS2_NOTES, VIDEO_SUFFIXES
from pipelines.errors import LipsyncError
from pipelines.storage.tables import read_table

_SOUND_SUFFIXES = {".aac", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wav"}
_VIDEO_COLUMNS, _AUDIO_COLUMNS = ("video", "video_path"), ("audio", "audio_path")
_TABLE_SUFFIXES = (".parquet", ".pq", ".json", ".jsonl", ".ndjson", ".xlsx", ".xls", ".ods", ".numbers")
_TABLE_HEADER = re.compile(r'(?im)^(?!#)(.*[,;\t])? *"?video([_ ]path)?"? *([,;\t]|\r?$)')
_PLAIN_HEADER = re.compile(r"(?i)#? *(video|audio)[ ,;\t]+(?!\1)(video|audio)")
_ELSEWHERE = re.compile(r"/|\.\./|\w+://")
_GAP = re.compile(r"\s*[,;\t]\s*|\s+")
_SPLIT_FOLDERS = ("main/", "test/")  # of LRS2 and LRS3


class File(NamedTuple):
    name: str
    location: str
    """Empty if there is no such file."""


class Listing(NamedTuple):
    rows: list[list[File]]
    """Each is a video, or each is a video and a sound."""
    first_column: str


class Folder:
    """Finds files by the names that lists give them."""

    def __init__(self, location: str) -> None:
        self.location = location
        names = {_plain(name): name for name in storage.list_files(location)}
        self._named: dict[str, list[str]] = {}
        # Without an extension, a video is meant before a sound file.
        for suffixes in (_SOUND_SUFFIXES, VIDEO_SUFFIXES):
            stems: dict[str, list[str]] = {}
            for plain, name in names.items():
                if _suffix(plain) in suffixes:
                    stems.setdefault(posixpath.splitext(plain)[0], []).append(name)
            self._named |= stems
        self._named |= {plain: [name] for plain, name in names.items()}

    def find(self, cell: str, category: str) -> File:
        entry = _plain(cell)
        if _ELSEWHERE.match(entry):
            location = storage.absolute(storage.join(self.location, entry) if entry[0] == "." else entry)
            return File(entry, location if storage.exists(location) else "")
        for prefix in ("", f"{category}/", *_SPLIT_FOLDERS):
            if len(matches := self._named.get(prefix + entry, [])) > 1:
                raise LipsyncError(f"{entry} may be {' or '.join(matches)}; write its extension in the list")
            if matches:
                return File(matches[0], storage.join(self.location, matches[0]))
        return File(entry, "")


def read_list(location: str, folder: Folder, category: str, first_column: str | None) -> Listing:
    is_table = _suffix(location) in _TABLE_SUFFIXES or _TABLE_HEADER.search(storage.read_text(location))
    listing = (
        _table(location, folder, category) if is_table else _lines(location, folder, category, first_column)
    )
    if not listing.rows:
        raise LipsyncError(f"{location}: lists nothing")
    if not any(map(_all_there, listing.rows)):
        missing = next(file.name for file in listing.rows[0] if not file.location)
        raise LipsyncError(
            f"{location}: {folder.location} holds neither {missing} nor the rest; check --videos"
        )
    return listing


def _table(location: str, folder: Folder, category: str) -> Listing:
    table = read_table(location, [_VIDEO_COLUMNS], _VIDEO_COLUMNS + _AUDIO_COLUMNS)
    present = (
        [name for name in names if name in table.columns] for names in (_VIDEO_COLUMNS, _AUDIO_COLUMNS)
    )
    columns = [names[0] for names in present if names]
    for where, cells in table.rows:
        if empty := [name for name in columns if name not in cells]:
            raise LipsyncError(f"{location}, {where}: has no {empty[0]}")
    return Listing(
        [[folder.find(cells[name], category) for name in columns] for _, cells in table.rows], "video"
    )


def _lines(location: str, folder: Folder, category: str, first_column: str | None) -> Listing:
    lines: dict[int, tuple[str, list[str], list[File]]] = {}
    for number, text in enumerate(storage.read_text(location).splitlines(), start=1):
        line = text.strip().strip(",;")
        if not lines and (header := _PLAIN_HEADER.fullmatch(line)):
            first_column = first_column or header[1].lower()
        elif line and (line[0] != "#" or folder.find(_GAP.split(line)[0], category).location):
            lines[number] = line, *_split(line, folder, category)
    whole = [(cells, files) for _, cells, files in lines.values() if _all_there(files)]
    if whole and all(len(files) == 1 for _, files in whole):
        return Listing(
            [files if len(files) == 1 else [File(line, "")] for line, _, files in lines.values()], "video"
        )
    if whole and (lone := [number for number, (_, _, files) in lines.items() if len(files) == 1]):
        raise LipsyncError(f"{location}, line {lone[0]}: names one file, where other lines name a pair")
    first_column = first_column or _usual_first_column(whole)
    return Listing(
        [files[:: 1 if first_column == "video" else -1] for _, _, files in lines.values()], first_column
    )


def _usual_first_column(rows: list[tuple[list[str], list[File]]]) -> str:
    """The lists of LRS and LRW leave extensions out, and give the sound first. ReSyncED's do neither."""
    for column, first in enumerate(("audio", "video")):
        if any(_suffix(files[column].name) in _SOUND_SUFFIXES for _, files in rows):
            return first
    spelt_out = (
        _suffix(_plain(cell)) == _suffix(file.name) for row in rows for cell, file in zip(*row, strict=True)
    )
    return "video" if any(spelt_out) else "audio"


def _split(line: str, folder: Folder, category: str) -> tuple[list[str], list[File]]:
    """Names may hold spaces and commas, so a line is split where that gives files that exist."""
    gaps = sorted(_GAP.finditer(line), key=lambda gap: not gap[0].strip(" "))
    readings = [
        *([line[: gap.start()], line[gap.end() :]] for gap in gaps),
        [line],
        [LRS2_NOTES.sub("", line)],
    ]
    found = ((cells, [folder.find(cell, category) for cell in cells]) for cells in readings)
    return max(found, key=lambda reading: (_all_there(reading[1]), any(file.location for file in reading[1])))


def _all_there(files: list[File]) -> bool:
    return all(file.location for file in files)


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip('"').strip().replace("\\", "/").removeprefix("./"))
