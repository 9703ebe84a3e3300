"""The face detectors that a user may choose. The command-line parser imports this, so it loads none."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from pipelines.errors import LipsyncError

if TYPE_CHECKING:
    from pipelines.faces.networks import Region
    from pipelines.media.frame import Frame

DETECTORS = ("mediapipe", "retinaface")
DEFAULT_DETECTOR = "mediapipe"


class Detector(Protocol):
    """Searches in place of MediaPipe's. It pickles with its weights, and picks its device on first use."""

    @property
    def batch_size(self) -> int:
        """The most pictures that are worth searching together on this machine."""

    def detect(self, pictures: Sequence["Frame"]) -> list[list["Region"]]:
        """For each picture, where the mesh should look, surest first."""

    def detect_small(self, picture: "Frame") -> list["Region"]:
        """A costlier search, for faces that are too small for `detect`."""


def load_detector(name: str, folder: str | None = None) -> Detector | None:
    """None for MediaPipe's, which `FaceNetworks` has. `folder` is that of the other face models."""
    if name not in DETECTORS:
        raise LipsyncError(f"there is no face detector {name!r}; choose {' or '.join(DETECTORS)}")
    if name == DEFAULT_DETECTOR:
        return None
    from pipelines.faces.retinaface import load_retinaface

    return load_retinaface(folder)
