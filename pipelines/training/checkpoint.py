"""Everything that a run needs to carry on, as one safetensors file. Nothing in it is ever run."""

from dataclasses import dataclass, field

import safetensors.torch
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError
from torch import Tensor

from lipsync_models.weights import header_in
from pipelines import storage
from pipelines.dataset.stream import Position
from pipelines.errors import UnusableFile

FORMAT, VERSION = "lipsync-checkpoint", 1

States = dict[str, dict[str, Tensor]]
"""By the kind of network."""


@dataclass(frozen=True)
class Validated:
    step: int = 0
    progress: float = 0.0
    shortfall: float = 0.0
    """The one figure by which checkpoints are compared. Lower is better."""
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class TrainState:
    """How far a run has come.

    The learning rate and the weights of the sync and adversarial terms are functions of `progress`,
    and all random numbers of the seed and `step`.
    """

    step: int = 0
    progress: float = 0.0
    positions: tuple[Position, ...] = ()
    """In the data, of each worker."""
    latest: Validated = Validated()
    best: Validated = Validated()
    initial: Validated = Validated()
    """The validation before the first step, which a fine-tuned model should improve on."""


_STANDING = TypeAdapter(TrainState)


@dataclass(frozen=True)
class Checkpoint:
    standing: TrainState = TrainState()
    weights: States = field(default_factory=dict)
    moments: States = field(default_factory=dict)
    """Adam's, whole: they suit any number of workers and any ZeRO stage."""

    def serialise(self) -> bytes:
        tensors = {
            f"{part}/{kind}/{name}": tensor
            for part, states in (("weights", self.weights), ("moments", self.moments))
            for kind, state in states.items()
            for name, tensor in state.items()
        }
        standing = _STANDING.dump_json(self.standing).decode()
        return safetensors.torch.save(
            tensors, {"format": FORMAT, "version": str(VERSION), "standing": standing}
        )

    @classmethod
    def parse(cls, content: bytes, location: str) -> "Checkpoint":
        parts: dict[str, States] = {"weights": {}, "moments": {}}
        try:
            tensors = safetensors.torch.load(content)
            header = header_in(content)
            if header["format"] == FORMAT and header["version"] != str(VERSION):
                raise UnusableFile(
                    location, f"is a version {header['version']} checkpoint", "upgrade lipsync"
                )
            for key, tensor in tensors.items():
                part, kind, name = key.split("/")
                parts[part].setdefault(kind, {})[name] = tensor
            return cls(_STANDING.validate_json(header["standing"]), **parts)
        except (SafetensorError, KeyError, ValueError, ValidationError) as error:
            advice = "to carry on from the best one, copy it from best/"
            raise UnusableFile(location, "not a whole checkpoint", advice) from error

    @classmethod
    def read(cls, location: str) -> "Checkpoint":
        return cls.parse(storage.read_bytes(location), location)
