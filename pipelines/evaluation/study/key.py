"""The key of a study, which says what system is behind each blinded name.

A key is stored in the evaluation's folder. It is never changed or removed, because ratings depend on it.
"""

import secrets
from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from pipelines import storage
from pipelines.errors import UnusableFile
from pipelines.evaluation.study.selection import StudyPair, StudySelection

KEYS_FOLDER = "studies"


@dataclass(frozen=True)
class BlindedPair(StudyPair):
    """A pair whose dubs have random names. The field names are stored."""

    clips: dict[str, str]
    """The system behind each clip's blinded name."""


@dataclass(frozen=True, kw_only=True)
class StudyKey:
    """The content of a key's JSON file. The field names are stored."""

    format: Literal["lipsync-study"] = "lipsync-study"
    version: Literal[1] = 1
    study: str
    """The study's id: its fingerprint and a random suffix."""
    systems: list[str]
    pairs: dict[str, BlindedPair]
    """Each pair under its own blinded name."""


def key_location(evaluation: str, study_id: str) -> str:
    """Return where the key of a study is stored, given the evaluation's folder."""
    return storage.join(evaluation, KEYS_FOLDER, f"{study_id}.json")


def find_or_create_key(evaluation: str, selection: StudySelection, fingerprint: str) -> StudyKey:
    """Return the stored key with this fingerprint, or else a new key, which is not stored yet."""
    for name in storage.list_files(storage.join(evaluation, KEYS_FOLDER)):
        if name.startswith(fingerprint) and name.endswith(".json"):
            return read_key(storage.join(evaluation, KEYS_FOLDER, name))
    pairs = {
        _blinded_name(): BlindedPair(
            **vars(pair), clips={_blinded_name(): system for system in selection.systems}
        )
        for pair in selection.pairs
    }
    # The random suffix keeps two simultaneous runs from overwriting each other's key.
    return StudyKey(study=f"{fingerprint}-{secrets.token_hex(2)}", systems=selection.systems, pairs=pairs)


def store_key(evaluation: str, key: StudyKey) -> None:
    """Write a key to the evaluation's folder, unless it is there already."""
    location = key_location(evaluation, key.study)
    if not storage.exists(location):
        storage.write_bytes(location, TypeAdapter(StudyKey).dump_json(key, indent=1))


def read_key(location: str) -> StudyKey:
    """Read and validate a stored key."""
    try:
        return TypeAdapter(StudyKey).validate_json(storage.read_text(location))
    except ValidationError as error:
        raise UnusableFile(location, "is damaged, or from a later lipsync") from error


def _blinded_name() -> str:
    return secrets.token_hex(8)
