"""Trials, the units of a benchmark's work, and what is stored of each."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import safetensors.numpy

from pipelines import storage

if TYPE_CHECKING:  # a worker has no use for torch
    from pipelines.evaluation.judge import Findings

RECORDS, DUBS = ".records", "dubs"


@dataclass(frozen=True)
class Trial:
    """One video, as it is or as one system dubs it."""

    key: str
    """A fingerprint of all that decides its result."""
    system: str | None = None
    """None for the real video."""
    audio: str | None = None
    """Its location. None for silence."""
    has_truth: bool = False
    """Whether a mouth in that file shows what the sound should look like."""
    views: Mapping[str, int] | None = None

    @property
    def record(self) -> str:
        return f"{RECORDS}/{self.key}.safetensors"

    @property
    def dub(self) -> str | None:
        return f"{DUBS}/{self.key}.mp4" if self.audio else None


def record_bytes(findings: "Findings") -> bytes:
    return safetensors.numpy.save(findings.features, {"figures": json.dumps(findings.figures)})


def read_record(folder: str, trial: Trial) -> "Findings":
    from pipelines.evaluation.judge import Findings

    content = storage.patiently(storage.read_bytes, storage.join(folder, trial.record))
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return Findings(json.loads(header["__metadata__"]["figures"]), safetensors.numpy.load(content))
