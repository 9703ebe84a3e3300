"""Placing a steady crop on a tracked face."""

import numpy as np

from lipsync_models.crops import BOX, RIGID, CropSpec
from pipelines.errors import LipsyncError
from pipelines.faces import landmarks as mesh
from pipelines.faces.boxes import BoxOptions, face_boxes, stretching
from pipelines.faces.tracking import LandmarkSequence
from pipelines.utils import affine

# These four define the geometry called `RIGID`: stored datasets and weights depend on them.
_ANCHOR_POINTS = mesh.LEFT_EYE_CORNERS + mesh.RIGHT_EYE_CORNERS + mesh.NOSE
_SIDE_IN_HEAD_SIZES = 4.5
_ANCHOR_HEIGHT = 0.3  # from the top, as a share of the side
_POSITION_SECONDS, _ANGLE_SECONDS, _SIZE_SECONDS = 0.05, 0.1, 0.4
_BOX_SECONDS = 0.057  # as wide as the mean over five frames that the authors take
_AS_FOUND = BoxOptions()


def crop_transforms(track: LandmarkSequence, crop: CropSpec, boxing: BoxOptions = _AS_FOUND) -> np.ndarray:
    """For each frame of a track, the (2, 3) map from the picture onto its crop."""
    if crop.geometry == BOX:
        return stretching(_boxes(track, boxing), crop.size)
    if crop.geometry != RIGID:
        raise LipsyncError(f"crop geometry {crop.geometry!r} is unknown to this version of lipsync")
    points = track.landmarks.astype(np.float64)
    across = mesh.facing(points)
    anchors = smooth(track.times, points[:, _ANCHOR_POINTS, :2].mean(axis=1), _POSITION_SECONDS)
    angles = smooth(track.times, np.unwrap(np.arctan2(across[:, 1], across[:, 0])), _ANGLE_SECONDS)
    sides = np.exp(smooth(track.times, np.log(mesh.head_size(points)), _SIZE_SECONDS)) * _SIDE_IN_HEAD_SIZES
    down = np.column_stack([-np.sin(angles), np.cos(angles)])
    centres = anchors + down * sides[:, None] * (0.5 - _ANCHOR_HEIGHT)
    return np.stack(
        [affine.square_view(*view, crop.size) for view in zip(centres, sides, angles, strict=True)]
    )


def _boxes(track: LandmarkSequence, boxing: BoxOptions) -> np.ndarray:
    if boxing.fixed:
        return np.tile(boxing.fixed, (len(track), 1))
    boxes = face_boxes(track.landmarks) + np.multiply(boxing.pads or 0, [-1, -1, 1, 1])
    return smooth(track.times, boxes, _BOX_SECONDS) if boxing.smooth else boxes


def landmarks_in_crops(landmarks: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    return np.stack([affine.apply(*pair) for pair in zip(transforms, landmarks, strict=True)])


def smooth(times: np.ndarray, values: np.ndarray, seconds: float) -> np.ndarray:
    """Fit a line round each moment, under a Gaussian of this width.

    A line follows steady motion exactly, so there is no lag: not at the ends of a track either,
    and not at uneven frame times.
    """
    flat = values.reshape(len(times), -1)
    smoothed = np.empty(flat.shape)
    starts = np.searchsorted(times, times - 3 * seconds)
    stops = np.searchsorted(times, times + 3 * seconds, side="right")
    for index, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        offsets = (times[start:stop] - times[index]) / seconds
        weights = np.exp(-0.5 * offsets**2)
        weights /= weights.sum()
        centre = weights @ offsets
        spread = weights @ (offsets - centre) ** 2
        if spread > 0:
            weights *= 1 - centre * (offsets - centre) / spread
        smoothed[index] = weights @ flat[start:stop]
    return smoothed.reshape(values.shape)
