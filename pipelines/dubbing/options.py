"""What can be asked of a dub, beyond its face, its sound and its model."""

import os
import re
from dataclasses import dataclass

from pipelines.errors import LipsyncError

Location = str | os.PathLike[str]

LENGTHS = ("bounce", "loop", "cut")
MP4_CODECS = ("h264", "hevc")
CODECS = (*MP4_CODECS, "prores", "ffv1")
LABEL = "AI-dubbed"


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
    keep_original_sound: bool = False
    subtitles: bool = True
    label: str | None = None
    """Text to show in a corner."""
    compare: Location | None = None
    """A second video to write, with the source and the dub side by side."""

    def __post_init__(self) -> None:
        for name in ("speech", "tracks", "compare"):
            if not isinstance(getattr(self, name), str | os.PathLike | None):
                raise LipsyncError(f"{name} must name a file, not {getattr(self, name)!r}")
        if self.length not in LENGTHS:
            raise LipsyncError(f"the length must be one of {', '.join(LENGTHS)}, not {self.length!r}")
        if self.codec and self.codec not in CODECS:
            raise LipsyncError(f"the codec must be one of {', '.join(CODECS)}, not {self.codec!r}")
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
