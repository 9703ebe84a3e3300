"""What can be asked of a dub, beyond its face, its sound and its model."""

import os
import re
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from pipelines.errors import LipsyncError
from pipelines.faces.detectors import DEFAULT_DETECTOR, DETECTORS

Location = str | os.PathLike[str]
Sides = tuple[int, int, int, int]
"""Top, bottom, left and right."""

LENGTHS = ("bounce", "loop", "cut", "sound")
MP4_CODECS = ("h264", "hevc")
CODECS = (*MP4_CODECS, "prores", "ffv1")
PIXEL_FORMATS = ("source", "yuv420p")
LABEL = "AI-dubbed"

_RATES = (1, 240)
_DECIDING_TRACKS = ("detector", "resize_factor", "rotate", "crop", "static", "fps")
_BATCH_SIZES = ("face_det_batch_size", "wav2lip_batch_size")
_NOT_DECIDING_OUTPUT = (*_BATCH_SIZES, "overwrite")


def report_location(outfile: Location) -> str:
    return f"{os.fspath(outfile)}.report.json"


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each is also an option of `lipsync dub`."""

    speech: Location | None = None
    """A track that drives the lips in place of the one that is heard."""
    length: str = "bounce"
    speaker: str | int | None = None
    """`largest`, `left`, `right`, or numbers of faces such as `2` or `1,4`. By default, whoever talks."""
    tracks: Location | None = None
    """Face tracks are read from this file, or saved in it if it is not there."""
    codec: str | None = None
    quality: int | None = None
    """The rate factor of `h264` and `hevc`."""
    pixel_format: str = "source"
    """`yuv420p` gives 8 bits and 4:2:0, which play everywhere."""
    keep_original_sound: bool = False
    subtitles: bool = True
    label: str | None = None
    """Text to show in a corner."""
    compare: Location | None = None
    """A second video to write, with the source and the dub side by side."""
    overwrite: bool = False
    """Whether to replace files that lipsync did not write."""
    detector: str = DEFAULT_DETECTOR

    # The rest are the original Wav2Lip's.
    resize_factor: int = 1
    rotate: bool = False
    crop: Sides | None = None
    static: bool = False
    fps: float | None = None
    box: Sides | None = None
    pads: Sides | None = None
    smooth: bool = True
    face_det_batch_size: int | None = None
    wav2lip_batch_size: int | None = None

    @property
    def changes(self) -> dict[str, Any]:
        """Those that decide the output and are not defaults, as JSON would give them back."""
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in vars(self).items()
            if value != getattr(Options, name) and name not in _NOT_DECIDING_OUTPUT
        }

    @property
    def tracking(self) -> str:
        """Those that decide the face tracks. Empty for the defaults."""
        return " ".join(f"{name}={value}" for name, value in self.changes.items() if name in _DECIDING_TRACKS)

    def __post_init__(self) -> None:
        self._check_framing()
        if self.detector not in DETECTORS:
            raise LipsyncError(f"the detector must be {' or '.join(DETECTORS)}, not {self.detector!r}")
        for name in ("speech", "tracks", "compare"):
            if not isinstance(getattr(self, name), str | os.PathLike | None):
                raise LipsyncError(f"{name} must name a file, not {getattr(self, name)!r}")
        if self.length not in LENGTHS:
            raise LipsyncError(f"the length must be one of {', '.join(LENGTHS)}, not {self.length!r}")
        if self.codec and self.codec not in CODECS:
            raise LipsyncError(f"the codec must be one of {', '.join(CODECS)}, not {self.codec!r}")
        if self.pixel_format not in PIXEL_FORMATS:
            raise LipsyncError(
                f"the pixel format must be {' or '.join(PIXEL_FORMATS)}, not {self.pixel_format!r}"
            )
        if self.pixel_format == "yuv420p" and self.codec == "prores":
            raise LipsyncError("prores has 10 bits and at least 4:2:2; choose another codec for yuv420p")
        if self.quality is not None and self.codec in ("prores", "ffv1"):
            raise LipsyncError(f"{self.codec} has one quality; leave that option out")
        if self.quality is not None and self.quality not in range(1, 52):
            raise LipsyncError(f"the quality must be from 1, the best, to 51, not {self.quality}")
        if self.speaker is not None and not re.fullmatch(
            r"largest|left|right|[1-9]\d*( *, *[1-9]\d*)*", str(self.speaker)
        ):
            raise LipsyncError(
                f"the speaker must be largest, left, right or numbers of faces, not {self.speaker!r}"
            )
        if self.label is not None and not (self.label.strip() and self.label.isprintable()):
            raise LipsyncError("the label must be one line of text")

    def _check_framing(self) -> None:
        for name in ("crop", "box", "pads"):
            if (sides := getattr(self, name)) is None:
                continue
            if not isinstance(sides, tuple | list) or [isinstance(n, Integral) for n in sides] != [True] * 4:
                raise LipsyncError(f"the {name} must be four whole numbers: top, bottom, left and right")
            sides = tuple(map(int, sides))
            means_none = {"crop": sides == (0, -1, 0, -1), "box": sides[0] == -1}.get(name)
            object.__setattr__(self, name, None if means_none else sides)
        for name in ("rotate", "static", "smooth", "overwrite"):
            if getattr(self, name) not in (True, False):
                raise LipsyncError(f"{name} must be True or False, not {getattr(self, name)!r}")
        for name in ("resize_factor", *_BATCH_SIZES):
            if (count := getattr(self, name)) != getattr(Options, name) and not (
                isinstance(count, Integral) and int(count) > 0
            ):
                raise LipsyncError(f"{name} must be a whole number above zero, not {count!r}")
        if self.fps is not None and not (isinstance(self.fps, Real) and _RATES[0] <= self.fps <= _RATES[1]):
            raise LipsyncError(f"the fps must be from {_RATES[0]} to {_RATES[1]}, not {self.fps!r}")
        object.__setattr__(self, "fps", self.fps and float(self.fps))
