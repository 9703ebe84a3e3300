"""Correcting two errors that the meshes make in a donor's outline, which a warp would make visible.

The seam of shut lips is often misplaced by half a thin lip, so opening that mouth would tear a lip in two.
The real seam is the darkest line nearby, and is found as a cheapest path from corner to corner.

Where a moustache hides the upper lip, the meshes take most of the opening for part of the lower lip. The
mouth then seems hardly to move, and could never be shut. They still find the bottom of the lower lip, so its
upper edge is placed by the least thickness that the lip has in any of the donors.
"""

import numpy as np

from pipelines.dubbing.morph.donor import Donor
from pipelines.dubbing.morph.selection import cheapest_path
from pipelines.faces.appearance import to_tones
from pipelines.faces.mouths import BOTTOM, LOWER_EDGE, MIDDLE, TOP, UPPER_EDGE
from pipelines.media.patch import Patch
from pipelines.media.timing import interpolate_rows

_SEAM_OFFSETS = np.linspace(-0.08, 0.08, 33)  # the candidates in each column, in head sizes
_COLUMNS_PER_POINT = 4
_OFFSET_COST = 20  # for each squared head size from the mesh's seam
_BEND_COST = 0.03  # for each squared step between the candidates of neighbouring columns

_MIN_DONORS_FOR_MOUSTACHE = 8
_MOUSTACHE_THICKENING = 0.2  # how fast a lower lip seems to thicken as it drops, where a real one does not
_MOUSTACHE_PALENESS = 0.2  # of the upper lip beside the lower, in the logarithm of red over green
_THINNEST_QUANTILE = 0.05
_HIGHEST_QUANTILE = 0.2


def seam_shifts(patch: Patch, outline: np.ndarray) -> np.ndarray:
    """Return how far down to move each point of a shut mouth's outline, to follow the darkest line.

    `outline` is (5, 11, 2), in the patch's view, and the result is (5, 11). The jaw does not move.
    """
    seam = outline[[UPPER_EDGE, LOWER_EDGE]].mean(axis=0)
    columns = np.linspace(0, len(seam) - 1, (len(seam) - 1) * _COLUMNS_PER_POINT + 1)
    luma = patch.brightness_at(interpolate_rows(seam, columns)[:, None] + _SEAM_OFFSETS[:, None] * (0, 1))
    costs = luma / max(luma.mean(), 1) + _OFFSET_COST * _SEAM_OFFSETS**2
    steps = np.arange(len(_SEAM_OFFSETS))
    path = cheapest_path(costs, _BEND_COST * (steps[:, None] - steps) ** 2.0)
    shifts = np.zeros(outline.shape[:2])
    shifts[[UPPER_EDGE, LOWER_EDGE]] = _SEAM_OFFSETS[path][::_COLUMNS_PER_POINT]
    shifts[[TOP, BOTTOM]] = 0.7 * shifts[UPPER_EDGE]
    return shifts


def correct_for_moustache(donors: list[Donor]) -> list[Donor]:
    """Return the donors of one face, with their outlines corrected if a moustache hides its upper lip."""
    heights = np.stack([donor.outline[..., 1] for donor in donors])
    thicknesses = heights[:, BOTTOM] - heights[:, LOWER_EDGE]
    if len(donors) < _MIN_DONORS_FOR_MOUSTACHE or not _has_moustache(donors, heights, thicknesses):
        return donors
    lower_edges = heights[:, BOTTOM] - np.quantile(thicknesses, _THINNEST_QUANTILE, axis=0)
    heights[:, LOWER_EDGE] = np.maximum(heights[:, LOWER_EDGE], lower_edges)
    for curve in (TOP, UPPER_EDGE):  # the moustache itself hardly moves
        highest = np.quantile(heights[:, curve], _HIGHEST_QUANTILE, axis=0)
        heights[:, curve] = np.minimum(heights[:, curve], highest)
    return [donor.with_outline_heights(own) for donor, own in zip(donors, heights, strict=True)]


def _has_moustache(donors: list[Donor], heights: np.ndarray, thicknesses: np.ndarray) -> bool:
    """Return whether the lower lip seems to thicken as it drops, under an upper lip that is far less red."""
    drops = (heights[:, BOTTOM] - heights[:, UPPER_EDGE])[:, MIDDLE].mean(axis=1)
    (variance, covariance), _ = np.cov(drops, thicknesses[:, MIDDLE].mean(axis=1))
    if covariance <= _MOUSTACHE_THICKENING * variance:
        return False
    paleness = [_redness(donor, LOWER_EDGE, BOTTOM) - _redness(donor, TOP, UPPER_EDGE) for donor in donors]
    return bool(np.median(paleness) > _MOUSTACHE_PALENESS)


def _redness(donor: Donor, upper_curve: int, lower_curve: int) -> float:
    """Return the logarithm of red over green halfway between two curves, away from the mouth's corners."""
    points = donor.outline_in_view[[upper_curve, lower_curve], 2:-2].mean(axis=0)
    red, green, _ = to_tones(donor.patch.colours_at(points[None])[0].clip(min=0)).T
    return float(np.median(red - green))
