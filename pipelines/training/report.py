"""What the first worker tells the driver."""

from dataclasses import dataclass, field

from pipelines.training.checkpoint import TrainState


@dataclass(frozen=True)
class Saved:
    """The files of one moment."""

    standing: TrainState
    checkpoint: bytes
    weight_files: dict[str, bytes]
    """By the kind of network."""
    samples_png: bytes | None
    """If it was validated."""

    @property
    def is_best(self) -> bool:
        return self.standing.best.step == self.standing.step


@dataclass(frozen=True)
class StepReport:
    step: int
    progress: float
    metrics: dict[str, float] = field(default_factory=dict)
    saved: Saved | None = None
