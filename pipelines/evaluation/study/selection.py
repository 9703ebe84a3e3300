"""Choosing the pairs and systems of an evaluation that viewers are shown."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines import storage
from pipelines.errors import LipsyncError, UnusableFile
from pipelines.evaluation.records import REAL, RESULTS_FILE
from pipelines.utils.threads import map_in_threads

_COLUMNS = ["category", "video", "audio", "system", "dub", "error"]


@dataclass(frozen=True)
class StudyPair:
    """A pair with each system's dub of it. The field names are stored, in the study's key."""

    category: str
    video: str
    audio: str
    dubs: dict[str, str]
    """The path of each system's dub, within the evaluation's folder."""


@dataclass(frozen=True)
class StudySelection:
    """What a study shows."""

    systems: list[str]
    pairs: list[StudyPair]
    evaluated: int
    """How many pairs the evaluation has."""
    left_out: int
    """How many of those could not be chosen, because one of the systems failed on them."""


def select_pairs(
    evaluation: str, count: int, seed: int, systems: Sequence[str] | None = None
) -> StudySelection:
    """Choose up to `count` pairs that all the systems dubbed, at random but evenly over the categories.

    `evaluation` is the evaluation's folder. By default, every system except the real videos is compared.
    """
    rows = _read_results(evaluation)
    available = sorted({row["system"] for row in rows} - {REAL})
    chosen = sorted(set(systems or available))
    choices = ", ".join(map(repr, available))
    if unknown := [name for name in chosen if name not in available]:
        raise LipsyncError(f"there are no dubs by {unknown[0]!r}; choose among {choices}")
    if len(chosen) < 2:
        raise LipsyncError(f"a study compares two systems or more; this evaluation has {choices}")
    dubs_by_pair: dict[tuple[str, str, str], dict[str, str]] = {}
    for row in rows:
        dubs = dubs_by_pair.setdefault((row["category"], row["video"], row["audio"]), {})
        if row["system"] in chosen and row["dub"] and row["error"] is None:
            dubs[row["system"]] = row["dub"]
    by_category = defaultdict(list)
    for names in sorted(dubs_by_pair, key=lambda names: storage.fingerprint(seed, names)):
        pair = StudyPair(*names, dubs_by_pair[names])
        if len(pair.dubs) == len(chosen):
            by_category[pair.category].append(pair)
    interleaved = [pair for one_of_each in zip_longest(*by_category.values()) for pair in one_of_each if pair]
    if not interleaved:
        raise LipsyncError(f"{evaluation}: no pair was managed by every system; choose fewer with --systems")
    return StudySelection(
        chosen, interleaved[:count], len(dubs_by_pair), len(dubs_by_pair) - len(interleaved)
    )


def study_fingerprint(evaluation: str, selection: StudySelection) -> str:
    """Return the fingerprint by which a rerun finds the study's key. What goes into it must not change.

    It covers the content of the dubs, because ratings of a dub do not apply to one that replaced it.
    """

    def digest(dub: str) -> str | None:
        location = storage.join(evaluation, dub)
        return storage.digest(location) if storage.exists(location) else None

    pairs = sorted(
        storage.fingerprint(
            {"category": pair.category, "video": pair.video, "audio": pair.audio, "dubs": pair.dubs}
        )
        for pair in selection.pairs
    )
    dubs = sorted(dub for pair in selection.pairs for dub in pair.dubs.values())
    return storage.fingerprint(pairs, map_in_threads(digest, dubs, at_once=4))


def _read_results(evaluation: str) -> list[dict[str, str]]:
    location = storage.join(evaluation, RESULTS_FILE)
    if not storage.exists(location):
        raise UnusableFile(evaluation, f"has no {RESULTS_FILE}", "give the --out of `lipsync evaluate`")
    try:
        return pq.read_table(pa.BufferReader(storage.read_bytes(location))).select(_COLUMNS).to_pylist()
    except (pa.ArrowInvalid, KeyError) as error:
        raise UnusableFile(location, "is damaged, or was not written by `lipsync evaluate`") from error
