"""What an engineer asks of an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class EvaluationConfig:
    pairs: Sequence[str]
    """Lists, datasets and folders. Each is a category."""
    out: str
    videos: str | None = None
    first_column: str | None = None
    seed: int = 0
    syncnet: str | None = None
    expert: str | None = None
    frechet: Sequence[str] = ("dinov2",)
    dinov2: str | None = None
    inception: str | None = None
    workers: int | None = None
    time_limit: float = 300
    """Seconds that a dub or a measurement may go without progress."""
    face_models: str | None = None
