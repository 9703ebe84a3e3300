"""Noticing what lies over a mouth. The mesh does not: it draws lips on a hand as readily as on a face.

It goes by the colours at some landmarks, which keep their pattern through speech and changes of light.
"""

import cv2
import numpy as np

from pipelines import affine
from pipelines.faces.networks import Region
from pipelines.media.picture import Picture

# Face tracks store the colours at these points, in this order.
_PARTS = {
    "skin": [6, 197, 195, 9, 151, 108, 337, 117, 346, 118, 347, 101, 330],
    "eyes": [
        159,
        145,
        386,
        374,
        33,
        263,
        133,
        362,
        105,
        334,
        107,
        336,
        70,
        300,
        10,
        67,
        297,
        54,
        284,
        21,
        251,
    ],
    "beyond": [206, 426, 216, 436, 212, 432, 202, 422, 204, 424, 194, 418, 201, 421, 200],
    "beside": [164, 167, 393, 165, 391, 92, 322, 186, 410, 57, 287, 43, 273, 106, 335, 182, 406, 83, 313, 18],
    "lips": [73, 72, 11, 302, 303, 180, 85, 16, 315, 404],
    "seam": [78, 191, 81, 13, 311, 415, 308],
}
_POINTS = [point for points in _PARTS.values() for point in points]
_SKIN, _EYES, _BEYOND, _BESIDE, _LIPS, _SEAM = np.split(
    np.arange(len(_POINTS)), np.cumsum([len(points) for points in _PARTS.values()])[:-1]
)
_UPPER_FACE, _MOUTH = np.r_[_SKIN, _EYES], np.r_[_BESIDE, _LIPS, _SEAM]
POINTS = len(_POINTS)

_VIEW_SIZE, _BLACK = 64, 16.0
# Differences between logarithms of colours.
_FEATURELESS, _UNLIKE_SKIN = 0.04, 0.3
_FOREIGN, _SUSPECT = 0.7, 0.45
_SAME_LOOK = 0.1
_PATTERN_LEFT = 0.35  # of the usual contrast between lips and skin


def colours_at(picture: Picture, landmarks: np.ndarray) -> np.ndarray:
    """(POINTS, 3) bytes."""
    to_view = Region.around(landmarks).to_input(_VIEW_SIZE)
    points = affine.apply(to_view, landmarks[None, _POINTS, :2]).astype(np.float32)
    view = picture.sample(to_view, _VIEW_SIZE, sharp=False)
    return cv2.remap(view, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0]


def look_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two sets of colours are of one face, in one light. Their mouths do not count."""
    return bool(np.abs(np.log((first + _BLACK) / (second + _BLACK))[_UPPER_FACE]).mean() < _SAME_LOOK)


def covers(colours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each frame of one face: whether its mouth is covered, and whether something is at least near it."""
    tones = np.log(colours + np.float32(_BLACK))
    tones -= np.median(tones[:, _SKIN], axis=1, keepdims=True)
    covered = _shows_no_mouth(tones)
    if covered.all():
        return covered, covered
    # A cover may stay for most of the time, so the usual look is taken from where lips show best.
    redness = tones[..., 0] - tones[..., 1]
    lipness = redness[:, _LIPS].mean(axis=1) - np.median(redness[:, _BESIDE], axis=1)
    usual = np.median(tones[~covered & (lipness >= np.quantile(lipness[~covered], 0.7))], axis=0)
    pattern = usual[_MOUTH] - usual[_MOUTH].mean(axis=0)
    covered |= np.tensordot(tones[:, _MOUTH], pattern) < _PATTERN_LEFT * np.square(pattern).sum()
    changes = np.abs(tones - usual).max(axis=2)
    # Teeth and creases change a few points; a cover changes more.
    beside, lips, around = (
        np.sort(changes[:, part])[:, -4] for part in (_BESIDE, _LIPS, np.r_[_BEYOND, _BESIDE])
    )
    covered |= np.maximum(beside, lips) > _FOREIGN
    return covered, covered | (around > _SUSPECT)


def _shows_no_mouth(tones: np.ndarray) -> np.ndarray:
    """What needs no comparison, and so finds a mask that is never taken off."""
    brightness = tones.mean(axis=2)
    least_contrast = np.minimum(_FEATURELESS, 0.2 * brightness[:, _UPPER_FACE].std(axis=1))
    warmth = np.sort(tones[:, _MOUTH, 0] - tones[:, _MOUTH, 2])[:, -4]
    return (brightness[:, _MOUTH].std(axis=1) < least_contrast) | (warmth < -_UNLIKE_SKIN)
