"""Which system is behind each blinded name. A key is never changed or removed: ratings depend on it."""

import secrets
from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from pipelines import storage
from pipelines.errors import UnusableFile
from pipelines.evaluation.study.selection import Pair, Selection

FOLDER = "studies"


@dataclass(frozen=True)
class BlindedPair(Pair):
    clips: dict[str, str]
    """The system of each blinded name."""


@dataclass(frozen=True, kw_only=True)
class Key:
    format: Literal["lipsync-study"] = "lipsync-study"
    version: Literal[1] = 1
    study: str
    systems: list[str]
    pairs: dict[str, BlindedPair]


def key_location(evaluation: str, study: str) -> str:
    return storage.join(evaluation, FOLDER, f"{study}.json")


def key_for(evaluation: str, selection: Selection, fingerprint: str) -> Key:
    """The stored one with this fingerprint, or else a new one, which is not yet stored."""
    for name in storage.list_files(storage.join(evaluation, FOLDER)):
        if name.startswith(fingerprint) and name.endswith(".json"):
            return read_key(storage.join(evaluation, FOLDER, name))
    pairs = {
        _blinded(): BlindedPair(**vars(pair), clips={_blinded(): system for system in selection.systems})
        for pair in selection.pairs
    }
    # The random part keeps two runs at once from writing over each other's key.
    return Key(study=f"{fingerprint}-{secrets.token_hex(2)}", systems=selection.systems, pairs=pairs)


def _blinded() -> str:
    return secrets.token_hex(8)


def keep_key(evaluation: str, key: Key) -> None:
    if not storage.exists(location := key_location(evaluation, key.study)):
        storage.write_bytes(location, TypeAdapter(Key).dump_json(key, indent=1))


def read_key(location: str) -> Key:
    try:
        return TypeAdapter(Key).validate_json(storage.read_text(location))
    except ValidationError as error:
        raise UnusableFile(location, "is damaged, or from a later lipsync") from error
