"""What the first worker tells the driver."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Report:
    step: int
    progress: float
    metrics: dict[str, float]
    samples_png: bytes | None = None
    weight_files: dict[str, bytes] = field(default_factory=dict)
    """By the kind of network."""
