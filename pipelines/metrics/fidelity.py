"""What a dub does to the picture: sharpness and flicker round the mouth, and damage outside the face."""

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
_MOUTH_CENTRE, _MOUTH_SIDE = np.array([0.5, 0.66]) * _CROP.size, 0.45 * _CROP.size
_PATCH_SIDES = 24, 512
_FINE = 1.0  # in the picture's own pixels
_GRAIN = 0.05  # in levels; it keeps the ratios of a still or flat picture at 1
_FACE_MARGIN = 1.3  # a jaw that drops further than the source's is no damage
_FRAMES_BETWEEN_LOOKS = 5
_BEST_DB = 60.0


class Fidelity:
    """Is shown each frame of the source's tracks, in order, with the dub's."""

    def __init__(self) -> None:
        self._details, self._jerks = list[np.ndarray](), list[np.ndarray]()
        self._errors = list[float]()
        self._recent: deque[np.ndarray] = deque(maxlen=3)

    def see(self, source: Frame, dub: Frame, track: FaceTrack, position: int) -> None:
        if position == 0:
            self._begin(track)
        to_patch = affine.compose(self._to_patch, self._to_crops[position])
        patches = np.stack([picture.brightness(to_patch, self._side) for picture in (source, dub)])
        smooth = np.stack([cv2.GaussianBlur(patch, (0, 0), _FINE) for patch in patches])
        self._details.append(abs(patches - smooth).mean(axis=(1, 2)))
        self._recent.append(patches)
        if len(self._recent) == 3:
            self._jerks.append(abs(np.diff(self._recent, 2, axis=0)[0]).mean(axis=(1, 2)))
        if position % _FRAMES_BETWEEN_LOOKS == 0:
            self._errors += _errors_outside(source, dub, track.landmarks[position])

    def figures(self) -> dict[str, float]:
        figures = {"sharpness": _ratio(self._details), "flicker": _ratio(self._jerks)}
        if self._errors:
            figures["outside_db"] = -10 * math.log10(max(fmean(self._errors), 10 ** (-_BEST_DB / 10)))
        return figures

    def _begin(self, track: FaceTrack) -> None:
        """Patches are at the picture's own scale: shrinking them would hide a soft mouth on a large face."""
        self._to_crops = crop_transforms(track, _CROP)
        self._side = int(np.clip(_MOUTH_SIDE / affine.magnification(self._to_crops[0]), *_PATCH_SIDES))
        self._to_patch = affine.square_view(_MOUTH_CENTRE, _MOUTH_SIDE, 0, self._side)
        self._recent.clear()


def _ratio(pairs: list[np.ndarray]) -> float:
    source, dub = np.mean(pairs, axis=0) + _GRAIN
    return float(dub / source)


def _errors_outside(source: Frame, dub: Frame, landmarks: np.ndarray) -> list[float]:
    """The mean square of each plane, in which white is 1. A face that fills the picture leaves none."""
    points = landmarks[:, :2]
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    outline, errors = centre + (points - centre) * _FACE_MARGIN, []
    for ours, theirs in zip(source.planes, dub.planes, strict=True):
        to_plane = affine.invert(source.from_plane(ours, affine.translation(0, 0)))
        outside = np.ones(ours.shape, np.uint8)
        cv2.fillConvexPoly(outside, cv2.convexHull(affine.apply(to_plane, outline).astype(np.int32)), (0,))
        if count := cv2.countNonZero(outside):
            total = cv2.norm(ours, cv2.resize(theirs, ours.shape[::-1]), cv2.NORM_L2SQR, outside)
            errors.append(total / count / (2**source.colour.bits - 1) ** 2)
    return errors
