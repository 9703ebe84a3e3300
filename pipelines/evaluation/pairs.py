"""Building a benchmark's pairs of video and audio from lists, datasets and folders."""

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
from pipelines.dataset.store import INDEX_FILE, Dataset
from pipelines.errors import LipsyncError, storable_text
from pipelines.evaluation.config import EvaluationConfig
from pipelines.evaluation.lists import FileFinder, ListedFile, read_list
from pipelines.storage.stamps import Stamps


class EvaluationPair(NamedTuple):
    """A video, and the file whose audio it is dubbed with. That file may be a video too."""

    video: ListedFile
    audio: ListedFile


@dataclass(frozen=True)
class Category:
    """The pairs of one `--pairs` option. Each category is summarised on its own."""

    name: str
    pairs: list[EvaluationPair]
    origin: str
    """How the pairs were made, in words for the report."""

    def to_tsv(self) -> str:
        """Return the pairs as a list that `--pairs` can read again."""
        text = io.StringIO()
        rows = ([storable_text(file.name) for file in pair] for pair in self.pairs)
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows([("video", "audio"), *rows])
        return text.getvalue()


def read_categories(config: EvaluationConfig) -> list[Category]:
    """Return a category for each list, dataset or folder in `config.pairs`."""
    finder_for = cache(FileFinder)  # lists often share a folder, which is slow to list
    categories: list[Category] = []
    for location in map(storage.absolute, config.pairs):
        name = storable_text(posixpath.basename(location))
        if not storage.is_folder(location):
            finder = finder_for(storage.absolute(config.videos or storage.parent(location)))
            name = posixpath.splitext(name)[0].removesuffix("_pairs") or name
            category = _category_from_list(name, location, finder, config)
        elif storage.exists(storage.join(location, INDEX_FILE)):
            category = pair_at_random(name, _test_split(location, config.videos), config.seed)
        else:
            category = _category_from_folder(name, location, storage.absolute(config.out))
        if any(other.name == category.name for other in categories):
            raise LipsyncError(f"two of --pairs would both be the category {category.name!r}; rename one")
        categories.append(category)
    return categories


def pair_at_random(name: str, videos: Sequence[ListedFile], seed: int) -> Category:
    """Give each video the audio of another, using each audio track once.

    The videos form a ring, ordered by a seeded hash of their names, and each gets the next one's audio.
    Adding a video therefore changes only one existing pair. A missing video is paired with itself, so that it
    shows up as a failure.
    """
    ring = sorted(
        {file for file in videos if file.location}, key=lambda file: storage.fingerprint(seed, file.name)
    )
    if len(ring) < 2:
        found = f"{len(ring)} of its {len(videos)} are there"
        raise LipsyncError(f"the test split {name} needs at least two videos, and {found}; check --videos")
    pairs = list(map(EvaluationPair, ring, ring[1:] + ring[:1]))
    pairs += [EvaluationPair(missing, missing) for missing in set(videos) - set(ring)]
    return Category(name, sorted(pairs), f"each with the sound of another, by seed {seed}")


def _category_from_list(name: str, location: str, finder: FileFinder, config: EvaluationConfig) -> Category:
    rows, first_column = read_list(location, finder, name, config.first_column)
    if len(rows[0]) == 1:
        return pair_at_random(name, [video for (video,) in rows], config.seed)
    unique_pairs = list(dict.fromkeys(EvaluationPair(*row) for row in rows))
    return Category(name, unique_pairs, f"as listed, {first_column} first")


def _category_from_folder(name: str, folder: str, out: str) -> Category:
    if folder == out:
        raise LipsyncError(
            f"{out} cannot be both --pairs and --out, or a rerun would take its dubs for videos"
        )
    files = [ListedFile(video, storage.join(folder, video)) for video in list_videos(folder)]
    if not folder.startswith(f"{out}/"):  # --out may lie within the folder, and its dubs are not inputs
        files = [file for file in files if not file.location.startswith(f"{out}/")]
    return Category(name, [EvaluationPair(file, file) for file in files], "each with its own sound")


def _test_split(dataset: str, videos_folder: str | None) -> list[ListedFile]:
    """Return the source videos of a dataset's test split: in `videos_folder`, or where they were sharded."""
    names_by_location = {}
    for entry in read_source_index(Dataset.open(dataset)).values():
        if entry.labels.split == "test" and entry.has_rows:
            name = entry.labels.source
            location = (
                storage.join(storage.absolute(videos_folder), name) if videos_folder else entry.location
            )
            names_by_location[location] = name
    existing = Stamps(names_by_location)
    return [
        ListedFile(name, location if location in existing else "")
        for location, name in names_by_location.items()
    ]
