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
_REDNESS_LOST, _FAINT_REDNESS = 0.15, 0.03
_LOOK_AT_ONCE, _LOOK_LATER, _LATER_SECONDS = 0.06, 0.1, 0.5
_PATTERN_LEFT = 0.35  # of the usual contrast between lips and skin


def colours_at(picture: Picture, landmarks: np.ndarray) -> np.ndarray:
    """(POINTS, 3) bytes."""
    to_view = Region.around(landmarks).to_input(_VIEW_SIZE)
    points = affine.apply(to_view, landmarks[None, _POINTS, :2]).astype(np.float32)
    view = picture.sample(to_view, _VIEW_SIZE, sharp=False)
    return cv2.remap(view, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0]


def look_alike(first: np.ndarray, second: np.ndarray, seconds_apart: float) -> bool:
    """Whether two sets of colours are of one face, in one light. Their mouths do not count."""
    difference = np.abs(np.log((first + _BLACK) / (second + _BLACK))[_UPPER_FACE]).mean()
    return bool(difference < np.interp(seconds_apart, (0, _LATER_SECONDS), (_LOOK_AT_ONCE, _LOOK_LATER)))


def covers(colours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each frame of one face: whether its mouth is covered, and whether something is at least near it."""
    tones = np.log(colours + np.float32(_BLACK))
    tones -= np.median(tones[:, _SKIN], axis=1, keepdims=True)
    blank = _shows_no_mouth(tones)
    if blank.all():
        return blank, blank
    # A cover may stay for most of the time, so a first idea of the usual look is from where lips show best.
    reddest = ~blank & (_redness(tones) >= np.quantile(_redness(tones)[~blank], 0.7))
    plausible = reddest | ~(blank | _unlike(tones, np.median(tones[reddest], axis=0)))
    usual = np.median(tones[plausible], axis=0)
    covered = blank | _unlike(tones, usual)
    return covered, covered | (_change(tones, usual, np.r_[_BEYOND, _BESIDE]) > _SUSPECT)


def _unlike(tones: np.ndarray, usual: np.ndarray) -> np.ndarray:
    pattern = usual[_MOUTH] - usual[_MOUTH].mean(axis=0)
    smoothed_over = np.tensordot(tones[:, _MOUTH], pattern) < _PATTERN_LEFT * np.square(pattern).sum()
    # The mesh takes a microphone for a gaping mouth, but its rim has no lips.
    lipless = _redness(tones) < min(_redness(usual) - _REDNESS_LOST, _FAINT_REDNESS)
    foreign = np.maximum(_change(tones, usual, _BESIDE), _change(tones, usual, _LIPS)) > _FOREIGN
    return smoothed_over | lipless | foreign


def _change(tones: np.ndarray, usual: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The fourth largest: teeth and creases change a few points, and a cover more."""
    return np.sort(np.abs(tones - usual).max(axis=2)[:, points])[:, -4]


def _redness(tones: np.ndarray) -> np.ndarray:
    """Of the lips, beside the skin round them."""
    redness = tones[..., 0] - tones[..., 1]
    return redness[..., _LIPS].mean(axis=-1) - np.median(redness[..., _BESIDE], axis=-1)


def _shows_no_mouth(tones: np.ndarray) -> np.ndarray:
    """What needs no comparison, and so finds a mask that is never taken off."""
    brightness = tones.mean(axis=2)
    least_contrast = np.minimum(_FEATURELESS, 0.2 * brightness[:, _UPPER_FACE].std(axis=1))
    # A grey beard is cold too, and so is some lipstick; but not both.
    warmths = tones[..., 0] - tones[..., 2]
    warmth = np.maximum(np.median(warmths[:, _BESIDE], axis=1), np.sort(warmths[:, _LIPS])[:, -2])
    return (brightness[:, _MOUTH].std(axis=1) < least_contrast) | (warmth < -_UNLIKE_SKIN)
