"""Noticing what lies over a mouth. The mesh does not: it draws lips on a hand as readily as on a face.

It goes by the colours at some landmarks, which keep their pattern through speech and changes of light.
"""

import numpy as np

from pipelines.faces.appearance import BESIDE, BEYOND, LIPS, MOUTH, SKIN, UPPER_FACE, light_in, tones_of
from pipelines.utils.spans import dilate, sustained_runs

# Differences of tones.
_FEATURELESS, _UNLIKE_SKIN = 0.04, 0.3
_FOREIGN, _SUSPECT, _SLIGHT = 0.7, 0.45, 0.15
_REDNESS_LOST, _FAINT_REDNESS = 0.15, 0.03

_PATTERN_LEFT = 0.35  # of the usual contrast between lips and skin
_TIMES_USUAL_CHANGE = 1.7
_SLIDING_FRAMES = 20


def covers(colours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each frame of one face: whether its mouth is covered, and whether something is at least near it."""
    tones = tones_of(colours)
    tones -= light_in(tones - np.median(tones, axis=0))
    tones -= np.median(tones[:, SKIN], axis=1, keepdims=True)
    blank = _shows_no_mouth(tones)
    if blank.all():
        return blank, blank
    # A cover may stay for most of the time, so a first idea of the usual look is from where lips show best.
    reddest = ~blank & (_redness(tones) >= np.quantile(_redness(tones)[~blank], 0.7))
    plausible = reddest | ~(blank | _unlike(tones, np.median(tones[reddest], axis=0)))
    usual = np.median(tones[plausible], axis=0)
    covered = blank | _unlike(tones, usual)
    # A cover is certain only once it hides most of the mouth. Less is enough on its way in and out.
    around = _change(tones, usual, np.r_[BEYOND, BESIDE])
    disturbed = around > max(_SLIGHT, _TIMES_USUAL_CHANGE * np.median(around[plausible]))
    covered = sustained_runs(
        covered | (disturbed & dilate(covered, _SLIDING_FRAMES, _SLIDING_FRAMES)), covered
    )
    return covered, covered | (around > _SUSPECT)


def _unlike(tones: np.ndarray, usual: np.ndarray) -> np.ndarray:
    pattern = usual[MOUTH] - usual[MOUTH].mean(axis=0)
    smoothed_over = np.tensordot(tones[:, MOUTH], pattern) < _PATTERN_LEFT * np.square(pattern).sum()
    # The mesh takes a microphone for a gaping mouth, but its rim has no lips.
    lipless = _redness(tones) < min(_redness(usual) - _REDNESS_LOST, _FAINT_REDNESS)
    foreign = np.maximum(_change(tones, usual, BESIDE), _change(tones, usual, LIPS)) > _FOREIGN
    return smoothed_over | lipless | foreign


def _change(tones: np.ndarray, usual: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The fourth largest: teeth and creases change a few points, and a cover more."""
    return np.sort(np.abs(tones - usual).max(axis=2)[:, points])[:, -4]


def _redness(tones: np.ndarray) -> np.ndarray:
    """Of the lips, beside the skin round them."""
    redness = tones[..., 0] - tones[..., 1]
    return redness[..., LIPS].mean(axis=-1) - np.median(redness[..., BESIDE], axis=-1)


def _shows_no_mouth(tones: np.ndarray) -> np.ndarray:
    """What needs no comparison, and so finds a mask that is never taken off."""
    brightness = tones.mean(axis=2)
    least_contrast = np.minimum(_FEATURELESS, 0.2 * brightness[:, UPPER_FACE].std(axis=1))
    # A grey beard is cold too, and so is some lipstick; but not both.
    warmths = tones[..., 0] - tones[..., 2]
    warmth = np.maximum(np.median(warmths[:, BESIDE], axis=1), np.sort(warmths[:, LIPS])[:, -2])
    return (brightness[:, MOUTH].std(axis=1) < least_contrast) | (warmth < -_UNLIKE_SKIN)
