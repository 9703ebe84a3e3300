"""The colours at a face's landmarks. They move with the head, so they change only when its look does."""

from typing import NamedTuple

import cv2
import numpy as np

from pipelines.faces.networks import Region
from pipelines.media.frame import Frame
from pipelines.media.timing import smooth_rows
from pipelines.utils import affine
from pipelines.utils.spans import true_runs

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
# How far each of them lies from the middle of an average face, in tenths of a head size.
_ACROSS = {
    "skin": [0, 0, 0, 0, 0, -4, 4, -13, 13, -11, 11, -9, 9],
    "eyes": [-8, -8, 8, 8, -11, 11, -4, 5, -10, 10, -4, 4, -14, 14],
    "hairline": [0, -9, 9, -15, 15, -16, 16],
    "beyond": [-8, 8, -9, 9, -9, 10, -8, 8, -7, 7, -5, 5, -2, 3, 0],
    "beside": [0, -2, 2, -5, 5, -6, 6, -7, 7, -8, 8, -7, 7, -6, 6, -4, 4, -2, 2, 0],
    "lips": [-3, -2, 0, 2, 3, -3, -2, 0, 2, 3],
    "seam": [-5, -5, -3, 0, 3, 5, 6],
}
_LANDMARKS = [point for points in _PARTS.values() for point in points]
POINTS = len(_LANDMARKS)
SKIN, _EYES, _HAIRLINE, BEYOND, BESIDE, LIPS, SEAM = np.split(
    np.arange(POINTS), np.cumsum([len(points) for points in _PARTS.values()])[:-1]
)
UPPER_FACE, MOUTH = np.r_[SKIN, _EYES, _HAIRLINE], np.r_[BESIDE, LIPS, SEAM]

# A change of light adds a mixture of these curves to the tones. The third is the edge of the nose's shadow.
_X = np.concatenate(list(_ACROSS.values())) / 10
_LIGHT_CURVES = np.column_stack([np.ones(POINTS), _X, np.tanh(2.5 * _X), _X**2])
_LIGHT_FROM_UPPER_FACE = (_LIGHT_CURVES @ np.linalg.pinv(_LIGHT_CURVES[UPPER_FACE])).astype(np.float32)

DISSOLVE_SECONDS = 0.4
"""From its middle to either end."""

_VIEW_SIZE, _BLACK = 64, 16.0
_STEADY_SECONDS, _LATER_SECONDS, _STEP_SECONDS = 1.5, 0.5, 0.12
_JITTER_SECONDS, _TREND_SECONDS, _PHRASE_SECONDS = 0.03, 0.2, 0.3
# Mean differences of tones.
_ALIKE_AT_ONCE, _ALIKE_LATER, _TURNED, _CHANGED = 0.06, 0.1, 0.15, 0.21
_ALIKE_IN_OTHER_LIGHT = 0.055
_CHANGED_ALL_OVER = 0.12  # a median, which the brim of a cap or a fringe does not move
_SAME_FEATURES, _OTHER_FEATURES = 0.88, 0.7  # their correlation


class Change(NamedTuple):
    position: int
    another_face: bool
    """Or else the same one in another light."""


def colours_at(picture: Frame, landmarks: np.ndarray) -> np.ndarray:
    """(POINTS, 3) bytes."""
    to_view = Region.around(landmarks).to_input(_VIEW_SIZE)
    points = affine.apply(to_view, landmarks[None, _LANDMARKS, :2]).astype(np.float32)
    view = picture.sample(to_view, _VIEW_SIZE, sharp=False)
    return cv2.remap(view, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0]


def tones_of(colours: np.ndarray) -> np.ndarray:
    """Logarithms, to which a change of light only adds."""
    return np.log(colours + np.float32(_BLACK))


def light_in(tones: np.ndarray) -> np.ndarray:
    """Return the part of (..., POINTS, 3) tones that varies smoothly across the face, as lighting does.

    It is fitted to the upper face, so neither speech nor a covered mouth changes it.
    """
    return _LIGHT_FROM_UPPER_FACE @ tones[..., UPPER_FACE, :]


def look_alike(first: np.ndarray, second: np.ndarray, seconds_apart: float) -> bool:
    """Tell whether two sets of colours are of one face, in any light. Their mouths do not count."""
    change = tones_of(first) - tones_of(second)
    tolerance = np.interp(seconds_apart, (0, _LATER_SECONDS), (_ALIKE_AT_ONCE, _ALIKE_LATER))
    return bool(
        abs(change)[UPPER_FACE].mean() < tolerance
        or abs(change - light_in(change))[UPPER_FACE].mean() < _ALIKE_IN_OTHER_LIGHT
    )


def lip_activity(colours: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return, for each frame, how much more the lips' tones vary at the pace of syllables than the skin's.

    Teeth and shadow come and go in a talking mouth even where a moustache hides its outline from the mesh.
    """
    rate = (len(times) - 1) / max(times[-1] - times[0], 1e-3) or 1
    brightness = tones_of(colours).mean(axis=2)
    power = (
        smooth_rows(brightness, _JITTER_SECONDS * rate) - smooth_rows(brightness, _TREND_SECONDS * rate)
    ) ** 2
    excess = power[:, np.r_[LIPS, SEAM]].mean(axis=1) - power[:, BEYOND].mean(axis=1)
    return np.sqrt(smooth_rows(excess, _PHRASE_SECONDS * rate).clip(min=0))


def changes(colours: np.ndarray, times: np.ndarray) -> list[Change]:
    """Where a face takes on a lasting new look. The tracker follows one through a dissolve into another."""
    tones = tones_of(colours)
    middles = np.unique(np.searchsorted(times[:-1], np.arange(times[0], times[-1], _STEP_SECONDS)))
    reach = [-_STEADY_SECONDS, -DISSOLVE_SECONDS, DISSOLVE_SECONDS, _STEADY_SECONDS]
    (differences, medians), likenesses = np.zeros((2, len(middles))), np.ones(len(middles))
    for index, (a, b, c, d) in enumerate(np.searchsorted(times, times[middles, None] + reach)):
        if min(b - a, d - c) >= 3:
            sides = np.array([np.median(tones[a:b], axis=0), np.median(tones[c:d], axis=0)])
            at_points = np.abs(sides[0] - sides[1])[UPPER_FACE].mean(axis=1)
            differences[index], medians[index] = at_points.mean(), np.median(at_points)
            if differences[index] > _TURNED:
                features = (sides - light_in(sides))[:, UPPER_FACE].mean(axis=2)
                likenesses[index] = np.nan_to_num(np.corrcoef(features)[0, 1], nan=1)
    excess, found = np.maximum(differences / _CHANGED, (1 - likenesses) / (1 - _OTHER_FEATURES)) - 1, []
    for span in true_runs(excess > 0):
        middle = round(np.average(range(span.start, span.stop), weights=excess[span]))
        another_face = likenesses[middle] < _SAME_FEATURES and medians[middle] > _CHANGED_ALL_OVER
        found.append(Change(int(middles[middle]), bool(another_face)))
    return found
