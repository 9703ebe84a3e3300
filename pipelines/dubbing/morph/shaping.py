"""Fitting predicted shapes to one person's mouth, and bending outlines into them."""

import numpy as np

from pipelines.faces import mouths
from pipelines.faces.mouths import BOTTOM, JAW, LOWER_EDGE, MIDDLE, TOP, UPPER_EDGE

# A mouth's reach is its usual opening in speech, in head sizes.
_USUAL_REACH, _LEAST_REACH = 0.185, 0.06
_LEAST_PREDICTED_REACH = 0.045  # a murmur must not be blown up into a speech
_SMILE_REACH = 0.85  # of the opening that a still mouth has
_LIVELINESS = 1.08  # predictions vary less than mouths do
_SATURATION = 0.18  # regression shrinks small openings most, and those are what tell parted lips from shut
_STILL, _TALKING = 0.01, 0.025  # spreads of the opening
_MOST_STRETCH, _SMILE_SHARE = 1.5, 0.6
_FURTHEST_JAW, _FURTHEST_WIDENING = 0.2, 0.12

# How much of a movement each point of a curve takes, from left to right.
_LIP_SHARES = np.array([0, 0.34, 0.64, 0.86, 0.99, 1.02, 0.99, 0.86, 0.64, 0.34, 0])
_JAW_SHARES = np.array([0, 0.2, 0.55, 0.8, 1, 1, 1, 0.8, 0.55, 0.2, 0])
_UPPER_LIP_SHARE, _CORNER_SHARE = 0.22, 0.2


class Performance:
    """A whole track's predicted (steps, 4) movements from rest, and how large they are."""

    def __init__(self, movements: np.ndarray) -> None:
        self.movements = movements
        opening = movements[:, :1]
        self.reach = max(_reach(_lifted(opening)), _LEAST_PREDICTED_REACH)
        self.changes_with_opening = (opening * movements).sum(axis=0) / max((opening**2).sum(), 1e-9)


def fitted(movements: np.ndarray, track: Performance, own_shapes: np.ndarray) -> np.ndarray:
    """Some of a track's movements, as shapes within the habits of one mouth."""
    rest = mouths.resting_shape(own_shapes)
    talks = talkativeness(own_shapes)
    own_reach = max(_reach(own_shapes[:, 0] - rest[0]), _LEAST_REACH)
    reach = talks * own_reach + (1 - talks) * max(_USUAL_REACH, _SMILE_REACH * own_reach)
    opening = movements[:, :1]
    lifted, gain = _lifted(opening), _LIVELINESS * reach / track.reach
    # What goes with opening the mouth is this person's own; the remainder is the sound's.
    remainder = movements - opening * track.changes_with_opening
    return rest + gain * lifted * mouths.changes_with_opening(own_shapes) + np.clip(gain, 1, 1.5) * remainder


def talkativeness(shapes: np.ndarray) -> float:
    """From 0 for a mouth that is still to 1 for one whose own movements can be learnt from."""
    return float(np.interp(shapes[:, 0].std(), (_STILL, _TALKING), (0, 1)))


def _lifted(opening: np.ndarray) -> np.ndarray:
    return _SATURATION * -np.expm1(-opening / _SATURATION)


def _reach(opening: np.ndarray) -> float:
    """The mean of an opening, weighted by itself, so that time spent at rest counts for nothing."""
    opening = opening.clip(min=0)
    return float((opening**2).sum() / max(opening.sum(), 1e-9))


def with_lips(outline: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """An outline whose lips have a shape's opening and, within reason, its width."""
    opening, width, *_ = mouths.measure(outline)
    gaps = outline[LOWER_EDGE, :, 1] - outline[UPPER_EDGE, :, 1]
    change = shape[0] - opening
    # Closing shrinks each gap in proportion, so that lips of any form meet along their whole length.
    parting = change * (_LIP_SHARES if change >= 0 else gaps / max(gaps[MIDDLE].mean(), 1e-6))
    bent = outline.copy()
    bent[:JAW, :, 1] += _CORNER_SHARE * (change - parting)
    bent[[TOP, UPPER_EDGE], :, 1] -= _UPPER_LIP_SHARE * parting
    bent[[LOWER_EDGE, BOTTOM], :, 1] += (1 - _UPPER_LIP_SHARE) * parting
    widening = np.clip(shape[1] / width - 1, -_FURTHEST_WIDENING, _FURTHEST_WIDENING)
    bent[:JAW, :, 0] += widening * (outline[:JAW, :, 0] - outline[:JAW, :, 0].mean())
    return bent


def share_of_aperture(donor_opening: float, opening: float, talks: float) -> float:
    """How much of an aperture a donor's is spread over. The teeth of a fixed smile must part, too."""
    shown = max(donor_opening - mouths.SHUT, 0)
    stretched = talks * _MOST_STRETCH * shown + (1 - talks) * min(shown, _SMILE_SHARE * opening)
    return min(1.0, (stretched + 2 * mouths.SHUT) / max(opening, mouths.SHUT))


def moved_jaw(outline: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """An outline's jaw, dropped as far as a shape's."""
    drop = np.clip(shape[2] - mouths.measure(outline)[2], -_FURTHEST_JAW, _FURTHEST_JAW)
    return outline[JAW] + drop * _JAW_SHARES[:, None] * (0, 1, 0)
