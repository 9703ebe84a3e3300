"""What an operator asks of a catalog run."""

from dataclasses import dataclass, field

from pipelines.dubbing.options import Options


@dataclass(frozen=True)
class CatalogConfig:
    manifest: str
    out: str
    model: str | None = None
    options: Options = field(default_factory=Options)
    """For rows that do not say otherwise."""
    redo_stale: bool = False
    workers: int | None = None
    workers_per_gpu: int = 4  # most of a dub is decoding, tracking and encoding, on the CPU
    time_limit: float = 300
    """Seconds that a row may go without progress."""
    min_sync: float = 0.5
    min_dubbed: float = 0.8
    link_base: str | None = None
    face_models: str | None = None
    voice: str | None = None
    """For rows of text that name none."""
