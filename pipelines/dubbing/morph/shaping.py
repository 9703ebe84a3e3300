"""Bending the outline of a mouth into a shape. All lengths are in head sizes."""

import numpy as np

from pipelines.faces import mouths
from pipelines.faces.mouths import (
    BOTTOM,
    DROP,
    FULLNESS,
    JAW,
    LOWER_EDGE,
    MIDDLE,
    OPENING,
    TOP,
    UPPER_EDGE,
    WIDTH,
)

_MOST_STRETCH, _SMILE_SHARE = 1.5, 0.6
_FURTHEST_JAW = 0.2
_WIDENINGS, _THICKENINGS = (-0.25, 0.2), (-0.25, 0.25)  # as shares of the width, and of the lips' thickness
_INNER_EDGE = 0.12  # of a lip's thickness
_PURSING = 3.0  # how much faster than the mouth its aperture narrows

# How much of a movement each point of a curve takes, from left to right.
_LIP_SHARES = np.array([0, 0.34, 0.64, 0.86, 0.99, 1.02, 0.99, 0.86, 0.64, 0.34, 0])
_CORNER_SHARES = np.array([1, 0.7, 0.42, 0.18, 0, 0, 0, 0.18, 0.42, 0.7, 1])
_JAW_SHARES = np.array([0, 0.2, 0.55, 0.8, 1, 1, 1, 0.8, 0.55, 0.2, 0])
_UPPER_LIP_SHARE = 0.22


def with_lips(outline: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Return an outline whose lips have a shape's opening and, within reason, its width and fullness."""
    own = mouths.measure(outline)
    bent = outline.copy()
    widening = np.clip(shape[WIDTH] / own[WIDTH] - 1, *_WIDENINGS)
    bent[:JAW, :, 0] += widening * (outline[:JAW, :, 0] - outline[:JAW, :, 0].mean())

    gaps = outline[LOWER_EDGE, :, 1] - outline[UPPER_EDGE, :, 1]
    change = shape[OPENING] - own[OPENING]
    # Closing shrinks each gap in proportion, so that lips of any form meet along their whole length.
    parting = change * (_LIP_SHARES if change >= 0 else gaps / max(gaps[MIDDLE].mean(), 1e-6))
    bent[:JAW, :, 1] += mouths.CORNER_SHARE * (change - parting)
    bent[[TOP, UPPER_EDGE], :, 1] -= _UPPER_LIP_SHARE * parting
    bent[[LOWER_EDGE, BOTTOM], :, 1] += (1 - _UPPER_LIP_SHARE) * parting

    thickening = np.clip(shape[FULLNESS] / max(own[FULLNESS], 1e-6) - 1, *_THICKENINGS)
    bent[[TOP, BOTTOM], :, 1] += thickening * (
        bent[[TOP, BOTTOM], :, 1] - bent[[UPPER_EDGE, LOWER_EDGE], :, 1]
    )

    # Rounded lips close from the corners inwards, which turns a slit into an "o".
    closing = (-widening * _PURSING * np.sqrt(_CORNER_SHARES)).clip(0, 0.9) * (gaps + parting)
    bent[UPPER_EDGE, :, 1] += closing / 2
    bent[LOWER_EDGE, :, 1] -= closing / 2
    return bent


def with_raised_corners(outline: np.ndarray, lift: float) -> np.ndarray:
    bent = outline.copy()
    bent[:JAW, :, 1] -= lift * _CORNER_SHARES
    return bent


def without_inner_edges(outline: np.ndarray) -> np.ndarray:
    """Widen an aperture into the lips, so that a warp hides any teeth that the mesh took for lip."""
    trimmed = outline.copy()
    trimmed[[UPPER_EDGE, LOWER_EDGE]] += _INNER_EDGE * (
        outline[[TOP, BOTTOM]] - outline[[UPPER_EDGE, LOWER_EDGE]]
    )
    return trimmed


def share_of_aperture(donor_opening: float, opening: float, talks: float) -> float:
    """How much of an aperture a donor's is spread over. The teeth of a fixed smile must part, too."""
    shown = max(donor_opening - mouths.SHUT, 0)
    stretched = talks * _MOST_STRETCH * shown + (1 - talks) * min(shown, _SMILE_SHARE * opening)
    return min(1.0, (stretched + 2 * mouths.SHUT) / max(opening, mouths.SHUT))


def moved_jaw(outline: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """An outline's jaw, dropped as far as a shape's."""
    drop = np.clip(shape[DROP] - mouths.measure(outline)[DROP], -_FURTHEST_JAW, _FURTHEST_JAW)
    return outline[JAW] + drop * _JAW_SHARES[:, None] * (0, 1, 0)
