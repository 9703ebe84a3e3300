"""A benchmark's pairs of video and sound: as listed, or drawn from a test split."""

import csv
import io
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from pipelines import storage
from pipelines.dataset.source_index import read_source_index
from pipelines.dataset.sources import list_videos
from pipelines.dataset.store import INDEX, Dataset
from pipelines.errors import LipsyncError, storable_text
from pipelines.evaluation.config import EvaluationConfig
from pipelines.evaluation.lists import File, Folder, read_list
from pipelines.storage.stamps import Stamps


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
        rows = ([storable_text(file.name) for file in pair] for pair in self.pairs)
        csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(
            [Pair._fields, *rows]
        )
        return text.getvalue()


def read_categories(request: EvaluationConfig) -> list[Category]:
    folder, categories = cache(Folder), list[Category]()
    for location in map(storage.absolute, request.pairs):
        name = storable_text(posixpath.basename(location))
        if not storage.is_folder(location):
            videos = folder(storage.absolute(request.videos or storage.parent(location)))
            category = _listed(
                posixpath.splitext(name)[0].removesuffix("_pairs") or name, location, videos, request
            )
        elif storage.exists(storage.join(location, INDEX)):
            category = drawn(name, _test_split(location, request.videos), request.seed)
        else:
            category = _with_own_sound(name, location, storage.absolute(request.out))
        if any(other.name == category.name for other in categories):
            raise LipsyncError(f"two of --pairs would both be the category {category.name!r}; rename one")
        categories.append(category)
    return categories


def drawn(name: str, files: Sequence[File], seed: int) -> Category:
    """Each sound is used once. A hash orders the ring, so a video that is added changes only one old pair."""
    there = sorted(
        {file for file in files if file.location}, key=lambda file: storage.fingerprint(seed, file.name)
    )
    if len(there) < 2:
        found = f"{len(there)} of its {len(files)} are there"
        raise LipsyncError(f"the test split {name} needs at least two videos, and {found}; check --videos")
    pairs = [*map(Pair, there, there[1:] + there[:1]), *(Pair(file, file) for file in {*files} - {*there})]
    return Category(name, sorted(pairs), f"each with the sound of another, by seed {seed}")


def _listed(name: str, location: str, videos: Folder, request: EvaluationConfig) -> Category:
    rows, first_column = read_list(location, videos, name, request.first_column)
    if len(rows[0]) == 1:
        return drawn(name, [video for (video,) in rows], request.seed)
    return Category(name, list(dict.fromkeys(Pair(*row) for row in rows)), f"as listed, {first_column} first")


def _test_split(dataset: str, videos: str | None) -> list[File]:
    locations = {}
    for entry in read_source_index(Dataset.open(dataset)).values():
        if entry.labels.split == "test" and entry.has_rows:
            name = entry.labels.source
            locations[storage.join(storage.absolute(videos), name) if videos else entry.location] = name
    there = Stamps(locations)
    return [File(name, location if location in there else "") for location, name in locations.items()]


def _with_own_sound(name: str, folder: str, out: str) -> Category:
    if folder == out:
        raise LipsyncError(
            f"{out} cannot be both --pairs and --out, or a rerun would take its dubs for videos"
        )
    files = (File(video, storage.join(folder, video)) for video in list_videos(folder))
    pairs = [
        Pair(file, file)
        for file in files
        if not file.location.startswith(f"{out}/") or folder.startswith(f"{out}/")
    ]
    return Category(name, pairs, "each with its own sound")
