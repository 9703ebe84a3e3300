"""Finding where shut lips really meet. The mesh is often off by half a thin lip, and would tear them."""

import numpy as np

from pipelines.dubbing.morph.viterbi import cheapest_path
from pipelines.faces.mouths import BOTTOM, LOWER_EDGE, TOP, UPPER_EDGE
from pipelines.media.patch import Patch
from pipelines.media.timing import interpolate_rows

_OFFSETS = np.linspace(-0.08, 0.08, 33)  # in head sizes
_BETWEEN_POINTS = 4
_STRAYING_COST, _BENDING_COST = 20, 0.03


def seam_shifts(patch: Patch, outline: np.ndarray) -> np.ndarray:
    """How far down to move each point of an outline in the view, so that it follows the darkest line."""
    meeting = outline[[UPPER_EDGE, LOWER_EDGE]].mean(axis=0)
    along = np.linspace(0, len(meeting) - 1, (len(meeting) - 1) * _BETWEEN_POINTS + 1)
    line = interpolate_rows(meeting, along)
    luma = patch.brightness_at(line[:, None] + _OFFSETS[:, None] * (0, 1))
    costs = luma / max(luma.mean(), 1) + _STRAYING_COST * _OFFSETS**2
    steps = np.arange(len(_OFFSETS))
    path = cheapest_path(costs, _BENDING_COST * (steps[:, None] - steps) ** 2.0)
    shifts = np.zeros(outline.shape[:2])
    shifts[[UPPER_EDGE, LOWER_EDGE]] = _OFFSETS[path][::_BETWEEN_POINTS]
    shifts[[TOP, BOTTOM]] = 0.7 * shifts[UPPER_EDGE]
    return shifts
