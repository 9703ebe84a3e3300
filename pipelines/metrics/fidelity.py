"""Image quality of a dub against its source: sharpness and flicker at the mouth, and PSNR outside the face.

Sharpness is the mean absolute high-pass of an aligned mouth patch, and flicker is the patch's mean absolute
second difference over time. Each is reported as the dub's value divided by the source's.
"""

import math
from collections import deque
from statistics import fmean

import cv2
import numpy as np

from lipsync_models.crops import CropSpec
from pipelines.faces.alignment import crop_transforms
from pipelines.faces.tracking import FaceTrack
from pipelines.media.frame import Frame
from pipelines.utils import affine

_CROP = CropSpec()
_MOUTH_CENTRE = np.array([0.5, 0.66]) * _CROP.size
_MOUTH_SIDE = 0.45 * _CROP.size
_PATCH_SIDE_RANGE_PIXELS = (24, 512)
_HIGH_PASS_SIGMA_PIXELS = 1.0
_NOISE_FLOOR_LEVELS = 0.05  # keeps the ratios of a still or flat video at 1
_FACE_OUTLINE_SCALE = 1.3  # a jaw that drops further than the source's is no damage
_PSNR_STRIDE_FRAMES = 5
_MAX_PSNR_DB = 60.0


class FidelityMeter:
    """Accumulates `sharpness`, `flicker` and `outside_db` over the frames of the source's tracks."""

    def __init__(self) -> None:
        # Each entry of the first two holds the source's value and the dub's.
        self._sharpness: list[np.ndarray] = []
        self._flicker: list[np.ndarray] = []
        self._outside_errors: list[float] = []
        self._recent_patches: deque[np.ndarray] = deque(maxlen=3)

    def update(self, source: Frame, dub: Frame, track: FaceTrack, position: int) -> None:
        """Add the frame at `position` within `track`. Call this for every frame of each track, in order."""
        if position == 0:
            self._start_track(track)
        to_patch = affine.compose(self._crop_to_patch, self._to_crops[position])
        patches = np.stack([frame.brightness(to_patch, self._patch_side) for frame in (source, dub)])
        blurred = np.stack([cv2.GaussianBlur(patch, (0, 0), _HIGH_PASS_SIGMA_PIXELS) for patch in patches])
        self._sharpness.append(abs(patches - blurred).mean(axis=(1, 2)))
        self._recent_patches.append(patches)
        if len(self._recent_patches) == 3:
            self._flicker.append(abs(np.diff(self._recent_patches, 2, axis=0)[0]).mean(axis=(1, 2)))
        if position % _PSNR_STRIDE_FRAMES == 0:
            self._outside_errors += _errors_outside_face(source, dub, track.landmarks[position])

    def compute(self) -> dict[str, float]:
        """Return the metrics by key. There is no `outside_db` if the face fills the frame."""
        metrics = {
            "sharpness": _dub_to_source_ratio(self._sharpness),
            "flicker": _dub_to_source_ratio(self._flicker),
        }
        if self._outside_errors:
            metrics["outside_db"] = -10 * math.log10(
                max(fmean(self._outside_errors), 10 ** (-_MAX_PSNR_DB / 10))
            )
        return metrics

    def _start_track(self, track: FaceTrack) -> None:
        self._to_crops = crop_transforms(track, _CROP)
        # Patches keep the frame's own scale: shrinking them would hide a soft mouth on a large face.
        self._patch_side = int(
            np.clip(_MOUTH_SIDE / affine.magnification(self._to_crops[0]), *_PATCH_SIDE_RANGE_PIXELS)
        )
        self._crop_to_patch = affine.square_view(_MOUTH_CENTRE, _MOUTH_SIDE, 0, self._patch_side)
        self._recent_patches.clear()


def _dub_to_source_ratio(values: list[np.ndarray]) -> float:
    source, dub = np.mean(values, axis=0) + _NOISE_FLOOR_LEVELS
    return float(dub / source)


def _errors_outside_face(source: Frame, dub: Frame, landmarks: np.ndarray) -> list[float]:
    """Return the mean squared error of each plane that has pixels outside the face, with white as 1."""
    points = landmarks[:, :2]
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    outline = centre + (points - centre) * _FACE_OUTLINE_SCALE
    errors = []
    for source_plane, dub_plane in zip(source.planes, dub.planes, strict=True):
        to_plane = affine.invert(source.plane_to_view(source_plane, affine.translation(0, 0)))
        outside = np.ones(source_plane.shape, np.uint8)
        cv2.fillConvexPoly(outside, cv2.convexHull(affine.apply(to_plane, outline).astype(np.int32)), (0,))
        if count := cv2.countNonZero(outside):
            total = cv2.norm(
                source_plane, cv2.resize(dub_plane, source_plane.shape[::-1]), cv2.NORM_L2SQR, outside
            )
            errors.append(total / count / (2**source.colour.bits - 1) ** 2)
    return errors
