"""Choosing which donors each frame shows. All lengths are in head sizes.

The surface of the lips comes from a donor that seldom changes, so that its gloss and texture stay. The
inside of the mouth comes from a donor of nearly the right shape, which may change in every frame.
"""

from typing import NamedTuple

import numpy as np

from lipsync_models.lip_prediction import BITE
from lipsync_models.timing import FPS
from pipelines.dubbing.morph.bank import Bank, squared_distances
from pipelines.dubbing.morph.donor import Donor
from pipelines.dubbing.morph.style import Expressions, teeth_apart
from pipelines.dubbing.morph.viterbi import cheapest_path
from pipelines.faces.mouths import OPENING

# Differences that each cost 1: of opening, width, jaw, fullness, yaw, pitch, and a smile's width and lift.
_INSIDE_TOLERANCES = np.array([0.03, 0.06, 0.4, 0.2, 0.2, 0.16, 0.3, 0.2])
_SURFACE_TOLERANCES = np.array([0.14, 0.12, 0.3, 0.1, 0.1, 0.09, 0.06, 0.03])
# The costs of a change of donor: a fixed one, and one for the usual difference in appearance.
_INSIDE_JUMP, _INSIDE_DIFFERENCE = 0.8, 2.5
_SURFACE_JUMP, _SURFACE_DIFFERENCE = 25.0, 8.0
_NEXT_FRAME_SHARE = 0.3  # the share of that cost which is paid for going to the next frame of the footage
_BLUR_COST, _ODDNESS_COST = 6.0, 1.4
_HIDDEN_COST = 40.0  # of a surface that is wholly behind something
_HIDDEN_TEETH_COST, _BARED_TEETH_COST = 4.0, 6.0  # in an f, and in a vowel that parts them
# Where most frames of a take are alike, its few talking ones must not seem odd beside them.
_LEAST_DIFFERENCE, _ODDEST = 0.05, 5.0  # in brightness, and in multiples of the median oddness
_SHOWS_UPPER_TEETH = 0.08  # an opening


class Choice(NamedTuple):
    surface: Donor
    inside: Donor


class DonorSelector:
    def __init__(self, bank: Bank, turns: np.ndarray, expressions: Expressions, rate: float) -> None:
        """`turns` and `expressions` are given for each frame of a take that has `rate` frames a second."""
        self._donors = bank.donors
        self._contexts = np.column_stack([turns, *expressions])
        positions = np.array([donor.position for donor in bank.donors])
        shapes = np.stack([donor.shape for donor in bank.donors])
        self._traits = np.hstack([shapes, self._contexts[positions]])

        looks = [donor.appearance for donor in bank.donors]
        lips, insides = np.stack([each.lips for each in looks]), np.stack([each.inside for each in looks])
        self._flaws = _blur_costs(np.array([each.detail for each in looks])) + _oddness_costs(lips)
        self._hidden_costs = _HIDDEN_COST * np.array([donor.hidden_share for donor in bank.donors])
        is_open = (shapes[:, OPENING] / _SHOWS_UPPER_TEETH).clip(0, 1)
        teeth = is_open * np.array([each.upper_teeth for each in looks])
        self._hidden_teeth_costs = _HIDDEN_TEETH_COST * (1 - teeth / max(teeth.max(), 1e-6))
        brightness = insides.mean(axis=1) - insides.mean(axis=1).min()
        self._bared_teeth_costs = _BARED_TEETH_COST * brightness / max(brightness.max(), _LEAST_DIFFERENCE)

        apart = abs(positions[:, None] - positions)
        inside_changes = _INSIDE_JUMP + _INSIDE_DIFFERENCE * _relative_differences(insides)
        inside_changes *= np.select([apart == 0, apart == 1], [0, _NEXT_FRAME_SHARE], 1)
        surface_changes = (_SURFACE_JUMP + _SURFACE_DIFFERENCE * _relative_differences(lips)) * (apart > 0)
        # A poor match is paid for in every frame, so a change must cost more where there are more frames.
        self._inside, self._surface = _Path(inside_changes * rate / FPS), _Path(surface_changes * rate / FPS)

    def choose(
        self, shapes: np.ndarray, articulation: np.ndarray, positions: np.ndarray, count: int
    ) -> list[Choice]:
        """Choose for the next `count` frames. The rows after those say what the mouth will do later."""
        bites = articulation[:, BITE]
        wanted = np.hstack([shapes, self._contexts[positions]])
        surface_costs = self._costs(wanted, _SURFACE_TOLERANCES) + self._hidden_costs
        # In an f or a v, the lower lip covers a mouth that is open enough to show its upper teeth.
        wanted[:, OPENING] += bites * _SHOWS_UPPER_TEETH / 2
        inside_costs = self._costs(wanted, _INSIDE_TOLERANCES) + bites[:, None] * self._hidden_teeth_costs
        inside_costs += teeth_apart(articulation)[:, None] * self._bared_teeth_costs
        paths = self._surface.advance(surface_costs, count), self._inside.advance(inside_costs, count)
        return [Choice(self._donors[a], self._donors[b]) for a, b in zip(*paths, strict=True)]

    def _costs(self, wanted: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
        return squared_distances(wanted / tolerances, self._traits / tolerances) + self._flaws


class _Path:
    """A path through the donors that is continued batch by batch."""

    def __init__(self, changes: np.ndarray) -> None:
        self._changes = changes
        self._last: int | None = None

    def advance(self, costs: np.ndarray, count: int) -> list[int]:
        path = cheapest_path(costs, self._changes, self._last)[:count]
        self._last = path[-1]
        return path


def _blur_costs(details: np.ndarray) -> np.ndarray:
    return _BLUR_COST * (1 - details / max(np.quantile(details, 0.75), 1e-6)).clip(min=0)


def _oddness_costs(lips: np.ndarray) -> np.ndarray:
    """Lips that look unlike the others were mostly outlined wrongly, with teeth or skin in them."""
    oddness = np.square(lips - np.median(lips, axis=0)).mean(axis=1)
    return _ODDNESS_COST * (oddness / max(np.median(oddness), _LEAST_DIFFERENCE**2)).clip(max=_ODDEST)


def _relative_differences(looks: np.ndarray) -> np.ndarray:
    """Return the mean squared differences between all pairs of rows, as multiples of the usual one."""
    differences = squared_distances(looks, looks).clip(min=0) / looks.shape[1]
    return differences / max(differences.mean(), _LEAST_DIFFERENCE**2)
