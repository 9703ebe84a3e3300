"""A tracked face with the head's movement taken out, for the engines that shape a mouth.

Three coordinate systems are used:

- The frame: pixels.
- The view: the frame shifted, rotated and scaled so that the face is level, the origin is under the nose and
  lengths are in head sizes. It is 2D, so a head that is turned aside still looks turned in it.
- The head's axes: 3D, with the same origin and unit, but turning with the head (see `mouths`).
"""

import cv2
import numpy as np

from lipsync_models.timing import FPS
from pipelines.faces.alignment import smooth
from pipelines.faces.landmarks import EYELIDS, unit_vectors
from pipelines.faces.mouths import HeadPoses, measure_outlines
from pipelines.faces.tracking import LandmarkSequence
from pipelines.media.colour import LUMA_WEIGHTS
from pipelines.media.frame import Frame
from pipelines.media.patch import Patch
from pipelines.utils import affine

_POSITION_SIGMA_SECONDS = 0.03
_ROTATION_SIGMA_SECONDS = 0.08
_SIZE_SIGMA_SECONDS = 0.3


class StabilisedFace:
    """The smoothed head pose of each frame of a track, and the mouth relative to it."""

    def __init__(self, track: LandmarkSequence) -> None:
        self.landmarks = track.landmarks
        seconds = float(track.times[-1] - track.times[0])
        self.rate = (len(track) - 1) / seconds if seconds > 0 else float(FPS)
        """The mean number of frames a second. A median would overlook the slow parts of a variable rate."""

        raw = HeadPoses.from_landmarks(track.landmarks)
        raw_sizes = np.linalg.norm(raw.axes[:, 0], axis=1)[:, None, None]
        rotations = smooth(track.times, raw.axes / raw_sizes, _ROTATION_SIGMA_SECONDS)
        sizes = smooth(track.times, raw_sizes, _SIZE_SIGMA_SECONDS)
        poses = HeadPoses(smooth(track.times, raw.origins, _POSITION_SIGMA_SECONDS), rotations * sizes)

        across = unit_vectors(rotations[:, 0, :2])
        levelling = np.stack([across, across[:, ::-1] * (-1, 1)], axis=1)
        linear = levelling / sizes
        self.to_views = np.concatenate([linear, -linear @ poses.origins[:, :2, None]], axis=2)
        """The (frames, 2, 3) affine maps from each frame into its view."""
        self.projections = rotations[:, :, :2] @ levelling.mT
        """(frames, 3, 2) matrices: points in the head's axes, times one of these, lie in that view."""
        self.outlines = poses.outlines(track.landmarks)
        """The (frames, 5, 11, 3) outlines of lips and jaw, in the head's axes."""
        self.shapes = measure_outlines(self.outlines)
        """The (frames, 4) shapes of the mouth."""

    @property
    def yaw_and_pitch(self) -> np.ndarray:
        """The (frames, 2) turn of the head, roughly in radians."""
        return self.projections[:, 2]

    def outline_in_view(self, position: int) -> np.ndarray:
        """Return the (5, 11, 2) outline of lips and jaw in the view of one frame of the track."""
        return self.outlines[position] @ self.projections[position]

    def eye_white_luma(self, frame: Frame, position: int) -> float:
        """Return the brightness, from 0 to 255, of the whites of the eyes in one frame of the track."""
        eyes = affine.apply(self.to_views[position], self.landmarks[position, np.ravel(EYELIDS), :2])
        patch = Patch.cut(frame, self.to_views[position], np.array([eyes.min(axis=0), eyes.max(axis=0)]))
        lids = affine.apply(affine.invert(patch.to_view), eyes).reshape(2, -1, 2).round().astype(np.int32)
        in_eyes = cv2.fillPoly(np.zeros(patch.rgb.shape[:2], np.uint8), list(lids), (1,)) > 0
        return float(np.quantile(patch.rgb[in_eyes] @ LUMA_WEIGHTS, 0.9)) if in_eyes.any() else 0.0
