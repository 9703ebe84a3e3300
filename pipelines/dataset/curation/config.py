"""What a user asks of curation, and what it reports. `docs/curation.md` describes the checks."""

from dataclasses import dataclass

from pipelines.faces.detectors import DEFAULT_DETECTOR

CHECKS = ("corrupt", "dissolve", "small", "turned", "blurred", "covered", "silent", "not-speaking", "offset")
SURE_OFFSET = 0.15
"""The confidence from which an offset is believed."""
TIME_LIMIT = 120
"""The seconds for which a video may make no progress."""


@dataclass(frozen=True)
class CurationConfig:
    smallest_face: int = 64
    """From the top of the forehead to the chin, in pixels of the source."""
    furthest_turn: float = 45.0
    """To either side, up or down, in degrees."""
    unchecked: tuple[str, ...] = ()
    """Those of `CHECKS` that are switched off."""
    detector: str = DEFAULT_DETECTOR

    def checks(self, name: str) -> bool:
        return name not in self.unchecked


@dataclass(frozen=True)
class Drop:
    """All that one video lost for one reason."""

    reason: str
    detail: str
    frames: int
    """At 25 fps, once for each face. A lost frame has exactly one reason."""


@dataclass(frozen=True)
class CurationResult:
    drops: tuple[Drop, ...] = ()
    offset_ms: int | None = None
    """As measured; positive when the sound is late. None if nothing could be measured."""
    offset_confidence: float = 0.0
    corrected_ms: int = 0
    """How much earlier the stored sound is than the source's; 0 if unsure, or already in step."""
