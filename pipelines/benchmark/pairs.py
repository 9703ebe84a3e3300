"""A benchmark's pairs of video and sound: read from a list, or drawn from a test split."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from pipelines import storage
from pipelines.benchmark.request import Request
from pipelines.dataset.ledger import read_ledger
from pipelines.dataset.sources import LRS2_NOTES, VIDEO_SUFFIXES, list_videos
from pipelines.dataset.store import INDEX, Dataset
from pipelines.errors import LipsyncError

_GAP = re.compile(r"\s*[,;\t]\s*|\s+")
_HEADERS: dict[tuple[str, ...], str] = {("video", "audio"): "video", ("audio", "video"): "audio"}
_SPLIT_FOLDERS = ("main/", "test/")  # of LRS2 and LRS3


class File(NamedTuple):
    name: str
    location: str
    """Empty if there is no such file."""


class Pair(NamedTuple):
    video: File
    audio: File


@dataclass(frozen=True)
class Category:
    name: str
    pairs: list[Pair]
    origin: str
    """How the pairs came about, in words."""

    def as_list(self) -> str:
        lines = (f"{video.name}\t{audio.name}\n" for video, audio in self.pairs)
        return "video\taudio\n" + "".join(lines)


def read_categories(request: Request) -> list[Category]:
    folder = cache(_Folder)
    categories = []
    for location in map(storage.absolute, request.pairs):
        if not storage.is_folder(location):
            videos = folder(storage.absolute(request.videos or storage.parent(location)))
            categories.append(_listed(location, videos, request))
        elif storage.exists(storage.join(location, INDEX)):
            categories.append(_test_split(location, request))
        else:
            files = [File(name, storage.join(location, name)) for name in list_videos(location)]
            categories.append(
                Category("dubbed", [Pair(file, file) for file in files], "each with its own sound")
            )
    names = [category.name for category in categories]
    if doubled := [name for name in names if names.count(name) > 1]:
        raise LipsyncError(
            f"two of --pairs would both be the category {doubled[0]!r}; give each list its own name"
        )
    return categories


def drawn(name: str, files: Sequence[File], seed: int) -> Category:
    """Each sound is used once. A hash orders the ring, so a video that is added changes only one old pair."""
    there = sorted(
        {file for file in files if file.location}, key=lambda file: storage.fingerprint(seed, file.name)
    )
    if len(there) < 2:
        raise LipsyncError(f"the split {name!r} needs at least two videos, to give each the sound of another")
    pairs = [*map(Pair, there, there[1:] + there[:1]), *(Pair(file, file) for file in {*files} - {*there})]
    return Category(name, sorted(pairs), f"each with the sound of another, by seed {seed}")


def _test_split(location: str, request: Request) -> Category:
    moved = storage.absolute(request.videos) if request.videos else None
    files = [
        File(entry.labels.source, storage.join(moved, entry.labels.source) if moved else entry.location)
        for entry in read_ledger(Dataset.open(location)).values()
        if entry.labels.split == "test" and entry.has_rows
    ]
    return drawn("test", files, request.seed)


class _Folder:
    """Finds files by the names that lists give them."""

    def __init__(self, location: str) -> None:
        self.location, self._names = location, storage.list_files(location).keys()
        self._videos: dict[str, list[str]] = {}
        for name in self._names:
            stem, suffix = posixpath.splitext(name)
            if suffix.lower() in VIDEO_SUFFIXES:
                self._videos.setdefault(stem, []).append(name)

    def find(self, cell: str, category: str) -> File:
        entry = _plain(cell)
        if posixpath.isabs(entry) or not storage.is_local(entry):
            return File(entry, entry if storage.exists(entry) and not storage.is_folder(entry) else "")
        for name in (prefix + entry for prefix in (f"{category}/", "", *_SPLIT_FOLDERS)):
            if len(matches := [name] if name in self._names else self._videos.get(name, [])) > 1:
                raise LipsyncError(f"{entry} may be {' or '.join(matches)}; write its extension in the list")
            if matches:
                return File(matches[0], storage.join(self.location, matches[0]))
        return File(entry, "")


def _listed(location: str, videos: _Folder, request: Request) -> Category:
    name = posixpath.splitext(posixpath.basename(location))[0].removesuffix("_pairs")
    lines = (line.strip().strip(",;") for line in storage.read_text(location).splitlines())
    rows = {number: line for number, line in enumerate(lines, start=1) if line and not line.startswith("#")}
    header = next(iter(rows.values()), "")
    if stated := _HEADERS.get(tuple(_plain(cell).lower() for cell in _GAP.split(header))):
        del rows[min(rows)]
    if not rows:
        raise LipsyncError(f"{location}: lists nothing")
    cells = {number: _cells(line, videos, name) for number, line in rows.items()}
    files = {number: [videos.find(cell, name) for cell in row] for number, row in cells.items()}
    if not (found := [number for number, row in files.items() if all(file.location for file in row)]):
        missing = next(file.name for file in files[min(files)] if not file.location)
        raise LipsyncError(
            f"{location}: {videos.location} holds neither {missing} nor the rest; check --videos"
        )
    if all(len(files[number]) == 1 for number in found):
        return drawn(
            name, [row[0] if len(row) == 1 else File(rows[at], "") for at, row in files.items()], request.seed
        )
    if lone := [number for number, row in files.items() if len(row) == 1]:
        raise LipsyncError(f"{location}, line {lone[0]}: names one file, where other lines name a pair")
    has_extensions = any(
        file.name.endswith(_plain(cell))
        for at in found
        for cell, file in zip(cells[at], files[at], strict=True)
    )
    first = request.first_column or stated or ("video" if has_extensions else "audio")
    pairs = dict.fromkeys(Pair(*row[:: 1 if first == "video" else -1]) for row in files.values())
    return Category(name, list(pairs), f"as listed, {first} first")


def _cells(line: str, videos: _Folder, category: str) -> list[str]:
    """Names may hold spaces and commas, so a line is split where that gives files that exist."""
    readings = [[bare]] if (bare := LRS2_NOTES.sub("", line)) != line else []
    gaps = sorted(_GAP.finditer(line), key=lambda gap: not gap[0].strip(" "))
    readings += [*([line[: gap.start()], line[gap.end() :]] for gap in gaps), [line]]

    def merit(cells: list[str]) -> tuple[bool, bool]:
        there = [bool(videos.find(cell, category).location) for cell in cells]
        return all(there), any(there)

    return max(readings, key=merit)


def _plain(cell: str) -> str:
    return cell.strip('"').strip().replace("\\", "/").removeprefix("./")
