"""A tracked face with its head held steady, as the engines that shape a mouth see it.

Each frame has a view: the picture levelled, with its origin under the nose, in head sizes.
"""

import cv2
import numpy as np

from lipsync_models.timing import FPS
from pipelines.faces import mouths
from pipelines.faces.alignment import smooth
from pipelines.faces.landmarks import EYES
from pipelines.faces.mouths import HeadPoses
from pipelines.faces.tracking import LandmarkSequence
from pipelines.media.colour import LUMA
from pipelines.media.frame import Frame
from pipelines.media.patch import Patch
from pipelines.utils import affine

_POSITION_SECONDS, _TURN_SECONDS, _SIZE_SECONDS = 0.03, 0.08, 0.3


class StabilisedFace:
    def __init__(self, track: LandmarkSequence) -> None:
        self.landmarks = track.landmarks
        seconds = float(track.times[-1] - track.times[0])
        self.rate = (len(track) - 1) / seconds if seconds > 0 else float(FPS)
        """The mean number of frames a second. A median would overlook the slow parts of a variable rate."""
        measured = HeadPoses.of(track.landmarks)
        sizes = np.linalg.norm(measured.axes[:, 0], axis=1)[:, None, None]
        turns = smooth(track.times, measured.axes / sizes, _TURN_SECONDS)
        sizes = smooth(track.times, sizes, _SIZE_SECONDS)
        steady = HeadPoses(smooth(track.times, measured.origins, _POSITION_SECONDS), turns * sizes)
        across = turns[:, 0, :2] / np.linalg.norm(turns[:, 0, :2], axis=1, keepdims=True)
        levelling = np.stack([across, across[:, ::-1] * (-1, 1)], axis=1)
        linear = levelling / sizes
        self.to_views = np.concatenate([linear, -linear @ steady.origins[:, :2, None]], axis=2)
        """(frames, 2, 3) maps from the picture."""
        self.projections = turns[:, :, :2] @ levelling.mT
        """(frames, 3, 2): points in the head's axes, times this, lie in the view."""
        self.outlines = steady.outlines(track.landmarks)
        self.shapes = mouths.measure(self.outlines)

    @property
    def turns(self) -> np.ndarray:
        """Yaw and pitch in each frame, roughly in radians."""
        return self.projections[:, 2]

    def outline_in_view(self, position: int) -> np.ndarray:
        return self.outlines[position] @ self.projections[position]

    def whites_of_eyes(self, picture: Frame, position: int) -> float:
        """How bright they are."""
        eyes = affine.apply(self.to_views[position], self.landmarks[position, np.ravel(EYES), :2])
        patch = Patch.cut(picture, self.to_views[position], np.array([eyes.min(axis=0), eyes.max(axis=0)]))
        lids = affine.apply(affine.invert(patch.to_view), eyes).reshape(2, -1, 2).round().astype(np.int32)
        within = cv2.fillPoly(np.zeros(patch.rgb.shape[:2], np.uint8), list(lids), (1,)) > 0
        return float(np.quantile(patch.rgb[within] @ LUMA, 0.9)) if within.any() else 0.0
