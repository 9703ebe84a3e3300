"""The settings of curation, and what it reports. The command-line parser imports this, so it stays light."""

from dataclasses import dataclass

from pipelines.faces.detectors import DEFAULT_DETECTOR

CHECK_NAMES = (
    "corrupt",
    "dissolve",
    "small",
    "turned",
    "blurred",
    "covered",
    "silent",
    "not-speaking",
    "offset",
)
"""The names that `--unchecked` takes."""
TIME_LIMIT_SECONDS = 120
"""How long a video may make no progress before it is rejected, by default."""


@dataclass(frozen=True)
class CurationConfig:
    """The curation options of `lipsync shard`. The field names are stored in `dataset.json`.

    A new field also needs an option of the same name in `jobs/shard.py`, and a place in
    `fingerprints.curation_fingerprint`.
    """

    smallest_face: int = 64
    """The least height of a face, from the top of the forehead to the chin, in pixels of the source."""
    furthest_turn: float = 45.0
    """The largest turn of the head to either side, up or down, in degrees."""
    unchecked: tuple[str, ...] = ()
    """Those of `CHECK_NAMES` that are switched off."""
    detector: str = DEFAULT_DETECTOR

    def is_enabled(self, name: str) -> bool:
        """Return whether the checks with this name are switched on."""
        return name not in self.unchecked


@dataclass(frozen=True)
class DroppedFrames:
    """All that one video lost for one reason. The field names are stored in the source index."""

    reason: str
    detail: str
    frames: int
    """Counted at 25 fps, once for each face. It is 0 when a whole file is refused."""


@dataclass(frozen=True)
class CurationResult:
    """What curation dropped from one video, and the offset that it found between its audio and its lips."""

    drops: tuple[DroppedFrames, ...] = ()
    offset_ms: int | None = None
    """The measured offset, positive when the audio is late. It is None if nothing could be measured."""
    offset_confidence: float = 0.0
    corrected_ms: int = 0
    """How much earlier the stored audio is than the source's. It is 0 if unsure, or already in sync."""
