"""Placing a steady crop on a tracked face.

The `RIGID` geometry is a square that is level with the eyes. It is placed by the eyes, nose and forehead
alone, because a crop that followed the chin would tell a model what the mouth was doing. The `BOX` geometry
is that of Wav2Lip's authors: an upright face box, stretched to a square.
"""

import numpy as np

from lipsync_models.crops import BOX, RIGID, CropSpec
from pipelines.errors import LipsyncError
from pipelines.faces import landmarks as mesh
from pipelines.faces.boxes import BoxOptions, box_transforms, face_boxes
from pipelines.faces.tracking import LandmarkSequence
from pipelines.utils import affine

# These six define the `RIGID` geometry: stored datasets and weights depend on them.
_ANCHOR_POINTS = mesh.LEFT_EYE_CORNERS + mesh.RIGHT_EYE_CORNERS + mesh.NOSE
_SIDE_IN_HEAD_SIZES = 4.5
_ANCHOR_HEIGHT = 0.3  # from the top, as a fraction of the side
_POSITION_SIGMA_SECONDS = 0.05
_ANGLE_SIGMA_SECONDS = 0.1
_SIZE_SIGMA_SECONDS = 0.4

_BOX_SIGMA_SECONDS = 0.057  # as wide as the mean over five frames that Wav2Lip's authors take


def crop_transforms(
    track: LandmarkSequence, crop: CropSpec, box_options: BoxOptions | None = None
) -> np.ndarray:
    """Return the (frames, 2, 3) affine maps from each frame of a track onto its crop.

    `box_options` applies only to the `BOX` geometry.
    """
    if crop.geometry == BOX:
        return box_transforms(_crop_boxes(track, box_options or BoxOptions()), crop.size)
    if crop.geometry != RIGID:
        raise LipsyncError(f"crop geometry {crop.geometry!r} is unknown to this version of lipsync")
    points = track.landmarks.astype(np.float64)
    across = mesh.head_directions(points)
    anchors = smooth(track.times, points[:, _ANCHOR_POINTS, :2].mean(axis=1), _POSITION_SIGMA_SECONDS)
    angles = smooth(track.times, np.unwrap(np.arctan2(across[:, 1], across[:, 0])), _ANGLE_SIGMA_SECONDS)
    sides = (
        np.exp(smooth(track.times, np.log(mesh.head_size(points)), _SIZE_SIGMA_SECONDS)) * _SIDE_IN_HEAD_SIZES
    )
    down = np.column_stack([-np.sin(angles), np.cos(angles)])
    centres = anchors + down * sides[:, None] * (0.5 - _ANCHOR_HEIGHT)
    return np.stack(
        [affine.square_view(*square, crop.size) for square in zip(centres, sides, angles, strict=True)]
    )


def _crop_boxes(track: LandmarkSequence, options: BoxOptions) -> np.ndarray:
    if options.fixed:
        return np.tile(options.fixed, (len(track), 1))
    boxes = face_boxes(track.landmarks) + np.multiply(options.pads or 0, [-1, -1, 1, 1])
    return smooth(track.times, boxes, _BOX_SIGMA_SECONDS) if options.smooth else boxes


def landmarks_in_crops(landmarks: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """Map (frames, points, 2 or 3) landmarks into the pixels of each frame's own crop."""
    return np.stack([affine.apply(*pair) for pair in zip(transforms, landmarks, strict=True)])


def smooth(times: np.ndarray, values: np.ndarray, sigma_seconds: float) -> np.ndarray:
    """Smooth (frames, ...) values by local linear regression with Gaussian weights. The result is float64.

    A fitted line follows steady motion exactly, so there is no lag, even at the ends of a track or with
    uneven frame times.
    """
    flat = values.reshape(len(times), -1)
    smoothed = np.empty(flat.shape)
    starts = np.searchsorted(times, times - 3 * sigma_seconds)
    stops = np.searchsorted(times, times + 3 * sigma_seconds, side="right")
    for index, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        offsets = (times[start:stop] - times[index]) / sigma_seconds
        weights = np.exp(-0.5 * offsets**2)
        weights /= weights.sum()
        mean = weights @ offsets
        variance = weights @ (offsets - mean) ** 2
        if variance > 0:  # turn the weighted mean into the fitted line's value at offset 0
            weights *= 1 - mean * (offsets - mean) / variance
        smoothed[index] = weights @ flat[start:stop]
    return smoothed.reshape(values.shape)
