"""Reading a list of videos, or of pairs of video and audio, and finding the files that it names.

A list is either a table with a header, or plain lines as LRS2, LRS3, LRW and ReSyncED publish them. Plain
lines are ambiguous: names may contain spaces or lack extensions, and either column may come first. Which
files exist settles such questions.
"""

import posixpath
import re
import unicodedata
from typing import NamedTuple

from pipelines import storage
from pipelines.dataset.sources import LRS2_NOTES, VIDEO_SUFFIXES
from pipelines.errors import LipsyncError
from pipelines.storage.tables import read_table

_AUDIO_SUFFIXES = {".aac", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wav"}
_VIDEO_COLUMNS = ("video", "video_path")
_AUDIO_COLUMNS = ("audio", "audio_path")
_TABLE_SUFFIXES = (".parquet", ".pq", ".json", ".jsonl", ".ndjson", ".xlsx", ".xls", ".ods", ".numbers")
_TABLE_HEADER = re.compile(r'(?im)^(?!#)(.*[,;\t])? *"?video([_ ]path)?"? *([,;\t]|\r?$)')
_PLAIN_HEADER = re.compile(r"(?i)#? *(video|audio)[ ,;\t]+(?!\1)(video|audio)")
_OUTSIDE_FOLDER = re.compile(r"/|\.\./|\w+://")
_SEPARATOR = re.compile(r"\s*[,;\t]\s*|\s+")
_LRS_SPLIT_FOLDERS = ("main/", "test/")


class ListedFile(NamedTuple):
    """A file as the results name it, and where it is."""

    name: str
    location: str
    """Empty if there is no such file."""


class FileList(NamedTuple):
    """The content of a list."""

    rows: list[list[ListedFile]]
    """Either every row is `[video]`, or every row is `[video, audio]`."""
    first_column: str
    """Whether the list itself gave the "video" or the "audio" first."""


class _Line(NamedTuple):
    """One way to read a plain line: its one or two cells, and the file that each names."""

    text: str
    cells: list[str]
    files: list[ListedFile]


class FileFinder:
    """Finds the files of one folder by the names that lists give them, with or without an extension."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        names = {_normalise(name): name for name in storage.list_files(folder)}
        # Later matches replace earlier ones: a full name wins over a video's stem, and that over audio's.
        self._matches: dict[str, list[str]] = {}
        for suffixes in (_AUDIO_SUFFIXES, VIDEO_SUFFIXES):
            by_stem: dict[str, list[str]] = {}
            for normalised, name in names.items():
                if _suffix(normalised) in suffixes:
                    by_stem.setdefault(posixpath.splitext(normalised)[0], []).append(name)
            self._matches |= by_stem
        self._matches |= {normalised: [name] for normalised, name in names.items()}

    def find(self, cell: str, category: str) -> ListedFile:
        """Return the file that a cell names. It may also be in the category's subfolder, or in LRS's."""
        name = _normalise(cell)
        if _OUTSIDE_FOLDER.match(name):
            location = storage.absolute(storage.join(self.folder, name) if name[0] == "." else name)
            return ListedFile(name, location if storage.exists(location) else "")
        for prefix in ("", f"{category}/", *_LRS_SPLIT_FOLDERS):
            matches = self._matches.get(prefix + name, [])
            if len(matches) > 1:
                raise LipsyncError(f"{name} may be {' or '.join(matches)}; write its extension in the list")
            if matches:
                return ListedFile(matches[0], storage.join(self.folder, matches[0]))
        return ListedFile(name, "")


def read_list(location: str, finder: FileFinder, category: str, first_column: str | None) -> FileList:
    """Read a list. Rows with missing files are kept, but at least one row must be complete."""
    if _suffix(location) in _TABLE_SUFFIXES or _TABLE_HEADER.search(storage.read_text(location)):
        listed = _read_table_list(location, finder, category)
    else:
        listed = _read_plain_list(location, finder, category, first_column)
    if not listed.rows:
        raise LipsyncError(f"{location}: lists nothing")
    if not any(map(_all_exist, listed.rows)):
        missing = next(file.name for file in listed.rows[0] if not file.location)
        raise LipsyncError(
            f"{location}: {finder.folder} holds neither {missing} nor the rest; check --videos"
        )
    return listed


def _read_table_list(location: str, finder: FileFinder, category: str) -> FileList:
    table = read_table(location, [_VIDEO_COLUMNS], _VIDEO_COLUMNS + _AUDIO_COLUMNS)
    columns = []
    for synonyms in (_VIDEO_COLUMNS, _AUDIO_COLUMNS):
        columns += [name for name in synonyms if name in table.columns][:1]
    for where, cells in table.rows:
        if empty := [name for name in columns if name not in cells]:
            raise LipsyncError(f"{location}, {where}: has no {empty[0]}")
    return FileList(
        [[finder.find(cells[name], category) for name in columns] for _, cells in table.rows], "video"
    )


def _read_plain_list(location: str, finder: FileFinder, category: str, first_column: str | None) -> FileList:
    lines: dict[int, _Line] = {}
    for number, raw in enumerate(storage.read_text(location).splitlines(), start=1):
        text = raw.strip().strip(",;")
        header = _PLAIN_HEADER.fullmatch(text)
        if header and not lines:
            first_column = first_column or header[1].lower()
        elif text and not _is_comment(text, finder, category):
            lines[number] = _parse_line(text, finder, category)
    complete = [line for line in lines.values() if _all_exist(line.files)]
    if complete and all(len(line.files) == 1 for line in complete):
        # This is a list of videos, so a line that was split in two is really one missing video.
        rows = [
            line.files if len(line.files) == 1 else [ListedFile(line.text, "")] for line in lines.values()
        ]
        return FileList(rows, "video")
    unpaired = [number for number, line in lines.items() if len(line.files) == 1]
    if complete and unpaired:
        raise LipsyncError(f"{location}, line {unpaired[0]}: names one file, where other lines name a pair")
    first_column = first_column or _infer_first_column(complete)
    rows = [line.files if first_column == "video" else line.files[::-1] for line in lines.values()]
    return FileList(rows, first_column)


def _is_comment(text: str, finder: FileFinder, category: str) -> bool:
    """A line that starts with # is a comment, unless it starts with the name of a file."""
    return text.startswith("#") and not finder.find(_SEPARATOR.split(text)[0], category).location


def _parse_line(text: str, finder: FileFinder, category: str) -> _Line:
    """Split a line where that gives files that exist, since names may contain spaces and commas."""
    # The first of equally good readings wins, so plain spaces are tried after other separators.
    separators = sorted(_SEPARATOR.finditer(text), key=lambda separator: not separator[0].strip(" "))
    splits = [[text[: separator.start()], text[separator.end() :]] for separator in separators]
    readings = (
        _Line(text, cells, [finder.find(cell, category) for cell in cells])
        for cells in [*splits, [text], [LRS2_NOTES.sub("", text)]]
    )
    return max(readings, key=lambda line: (_all_exist(line.files), any(file.location for file in line.files)))


def _infer_first_column(lines: list[_Line]) -> str:
    """Return "video" or "audio", from the files' types if one of them is audio, and otherwise by convention.

    The lists of LRS and LRW omit extensions and give the audio first. ReSyncED's do neither.
    """
    for column, first_column in enumerate(("audio", "video")):
        if any(_suffix(line.files[column].name) in _AUDIO_SUFFIXES for line in lines):
            return first_column
    has_extensions = any(
        _suffix(_normalise(cell)) == _suffix(file.name)
        for line in lines
        for cell, file in zip(line.cells, line.files, strict=True)
    )
    return "video" if has_extensions else "audio"


def _all_exist(files: list[ListedFile]) -> bool:
    return all(file.location for file in files)


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _normalise(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip('"').strip().replace("\\", "/").removeprefix("./"))
