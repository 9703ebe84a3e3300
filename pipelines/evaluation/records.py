"""Trials, the units of a benchmark's work, and what is stored of each."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import safetensors.numpy

from pipelines import storage
from pipelines.metrics.frame_sampling import FrameSampling

if TYPE_CHECKING:  # a worker has no use for torch
    from pipelines.metrics.measurement import Measurements

RECORDS, DUBS = ".records", "dubs"
OF_SOURCE = "source "
"""Begins the name of the source's own features. The undubbed video's record has them, for the same frames."""


@dataclass(frozen=True)
class Trial:
    """One video, as it is or as one system dubs it."""

    key: str
    """A fingerprint of all that decides its result."""
    system: str | None = None
    """None for the real video."""
    audio: str | None = None
    """The location of what the system is to say. Without one it gets silence, and its dub is not kept."""
    views: FrameSampling = field(default_factory=FrameSampling)

    @property
    def record(self) -> str:
        return f"{RECORDS}/{self.key}.safetensors"

    @property
    def dub(self) -> str | None:
        return f"{DUBS}/{self.key}.mp4" if self.audio else None


def record_bytes(findings: "Measurements") -> bytes:
    return safetensors.numpy.save(findings.features, {"figures": json.dumps(findings.figures)})


def read_record(folder: str, trial: Trial) -> "Measurements":
    from lipsync_models.weights import header_in
    from pipelines.metrics.measurement import Measurements

    content = storage.read_bytes(storage.join(folder, trial.record))
    return Measurements(json.loads(header_in(content)["figures"]), safetensors.numpy.load(content))
