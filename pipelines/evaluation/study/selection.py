"""Choosing the pairs and systems of an evaluation that viewers are shown."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines import storage
from pipelines.errors import LipsyncError, UnusableFile

_TABLE, _COLUMNS = "results.parquet", ["category", "video", "audio", "system", "dub", "error"]


@dataclass(frozen=True)
class Pair:
    category: str
    video: str
    audio: str
    dubs: dict[str, str]
    """By system, relative to the evaluation."""


@dataclass(frozen=True)
class Selection:
    systems: list[str]
    pairs: list[Pair]
    evaluated: int
    left_out: int
    """How many of the evaluated pairs one of the systems did not manage."""


def select(evaluation: str, count: int, seed: int, systems: Sequence[str] | None = None) -> Selection:
    rows = _rows(evaluation)
    offered = sorted({row["system"] for row in rows} - {"real"})
    chosen = sorted(set(systems or offered))
    if unknown := [name for name in chosen if name not in offered]:
        raise LipsyncError(f"there are no dubs by {unknown[0]!r}; choose among {str(offered)[1:-1]}")
    if len(chosen) < 2:
        raise LipsyncError(f"a study compares two systems or more; this evaluation has {str(offered)[1:-1]}")
    dubs: dict[tuple[str, str, str], dict[str, str]] = {}
    for row in rows:
        of_pair = dubs.setdefault((row["category"], row["video"], row["audio"]), {})
        if row["system"] in chosen and row["dub"] and row["error"] is None:
            of_pair[row["system"]] = row["dub"]
    by_category = defaultdict(list)
    for names in sorted(dubs, key=lambda names: storage.fingerprint(seed, names)):
        if len(dubs[names]) == len(chosen):
            by_category[names[0]].append(Pair(*names, dubs[names]))
    in_turn = [pair for turn in zip_longest(*by_category.values()) for pair in turn if pair]
    if not in_turn:
        raise LipsyncError(f"{evaluation}: no pair was managed by every system; choose fewer with --systems")
    return Selection(chosen, in_turn[:count], len(dubs), len(dubs) - len(in_turn))


def _rows(evaluation: str) -> list[dict[str, str]]:
    if not storage.exists(location := storage.join(evaluation, _TABLE)):
        raise UnusableFile(evaluation, f"has no {_TABLE}", "give the --out of `lipsync evaluate`")
    try:
        return pq.read_table(pa.BufferReader(storage.read_bytes(location))).select(_COLUMNS).to_pylist()
    except (pa.ArrowInvalid, KeyError) as error:
        raise UnusableFile(location, "is damaged, or was not written by `lipsync evaluate`") from error
