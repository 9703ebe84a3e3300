"""The colours at a face's landmarks. They move with the head, so they change only when its look does."""

from typing import NamedTuple

import cv2
import numpy as np

from pipelines import affine
from pipelines.faces.networks import Region
from pipelines.media.picture import Picture
from pipelines.spans import spans

# Face tracks store the colours at these points, in this order.
_PARTS = {
    "skin": [6, 197, 195, 9, 151, 108, 337, 117, 346, 118, 347, 101, 330],
    "eyes": [159, 145, 386, 374, 33, 263, 133, 362, 105, 334, 107, 336, 70, 300],
    "hairline": [10, 67, 297, 54, 284, 21, 251],
    "beyond": [206, 426, 216, 436, 212, 432, 202, 422, 204, 424, 194, 418, 201, 421, 200],
    "beside": [164, 167, 393, 165, 391, 92, 322, 186, 410, 57, 287, 43, 273, 106, 335, 182, 406, 83, 313, 18],
    "lips": [73, 72, 11, 302, 303, 180, 85, 16, 315, 404],
    "seam": [78, 191, 81, 13, 311, 415, 308],
}
_LANDMARKS = [point for points in _PARTS.values() for point in points]
POINTS = len(_LANDMARKS)
SKIN, _EYES, _HAIRLINE, BEYOND, BESIDE, LIPS, _SEAM = np.split(
    np.arange(POINTS), np.cumsum([len(points) for points in _PARTS.values()])[:-1]
)
UPPER_FACE, MOUTH = np.r_[SKIN, _EYES, _HAIRLINE], np.r_[BESIDE, LIPS, _SEAM]

DISSOLVE_SECONDS = 0.4
"""From its middle to either end."""

_VIEW_SIZE, _BLACK = 64, 16.0
_STEADY_SECONDS, _LATER_SECONDS, _STEP_SECONDS = 1.5, 0.5, 0.12
# Mean differences of tones.
_ALIKE_AT_ONCE, _ALIKE_LATER, _TURNED, _CHANGED = 0.06, 0.1, 0.15, 0.21
_SAME_FEATURES, _OTHER_FEATURES = 0.88, 0.7  # their correlation


class Change(NamedTuple):
    position: int
    another_face: bool
    """Or else the same one in another light."""


def colours_at(picture: Picture, landmarks: np.ndarray) -> np.ndarray:
    """(POINTS, 3) bytes."""
    to_view = Region.around(landmarks).to_input(_VIEW_SIZE)
    points = affine.apply(to_view, landmarks[None, _LANDMARKS, :2]).astype(np.float32)
    view = picture.sample(to_view, _VIEW_SIZE, sharp=False)
    return cv2.remap(view, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0]


def tones_of(colours: np.ndarray) -> np.ndarray:
    """Logarithms, to which a change of light only adds."""
    return np.log(colours + np.float32(_BLACK))


def look_alike(first: np.ndarray, second: np.ndarray, seconds_apart: float) -> bool:
    """Whether two sets of colours are of one face, in one light. Their mouths do not count."""
    difference = np.abs(tones_of(first) - tones_of(second))[UPPER_FACE].mean()
    return bool(difference < np.interp(seconds_apart, (0, _LATER_SECONDS), (_ALIKE_AT_ONCE, _ALIKE_LATER)))


def changes(colours: np.ndarray, times: np.ndarray) -> list[Change]:
    """Where a face takes on a lasting new look. The tracker follows one through a dissolve into another."""
    tones = tones_of(colours[:, UPPER_FACE])
    middles = np.unique(np.searchsorted(times[:-1], np.arange(times[0], times[-1], _STEP_SECONDS)))
    reach = [-_STEADY_SECONDS, -DISSOLVE_SECONDS, DISSOLVE_SECONDS, _STEADY_SECONDS]
    differences, likenesses = np.zeros(len(middles)), np.ones(len(middles))
    for index, (a, b, c, d) in enumerate(np.searchsorted(times, times[middles, None] + reach)):
        if min(b - a, d - c) >= 3:
            sides = np.array([np.median(tones[a:b], axis=0), np.median(tones[c:d], axis=0)])
            differences[index] = np.abs(sides[0] - sides[1]).mean()
            if differences[index] > _TURNED:
                likenesses[index] = np.nan_to_num(np.corrcoef(sides.mean(axis=2))[0, 1], nan=1)
    excess, found = np.maximum(differences / _CHANGED, (1 - likenesses) / (1 - _OTHER_FEATURES)) - 1, []
    for span in spans(excess > 0):
        middle = round(np.average(range(span.start, span.stop), weights=excess[span]))
        found.append(Change(int(middles[middle]), another_face=bool(likenesses[middle] < _SAME_FEATURES)))
    return found
