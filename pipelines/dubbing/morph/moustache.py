"""Correcting the outlines of a mouth whose upper lip a moustache hides.

The meshes then take most of the opening for part of the lower lip, so the mouth seems hardly to move and
could never be shut. They still find the bottom of that lip, from which its upper edge follows.
"""

import numpy as np

from pipelines.dubbing.morph.donor import Donor
from pipelines.faces.mouths import BOTTOM, LOWER_EDGE, MIDDLE, TOP, UPPER_EDGE

_FEWEST_DONORS = 8
_THICKENING = 0.2  # how much a lower lip seems to thicken as it drops, where a real one does not
_PALER_UPPER_LIP = 0.2  # a difference in the logarithm of red over green
_THINNEST, _HIGHEST = 0.05, 0.2  # quantiles among the donors


def without_moustache_errors(donors: list[Donor]) -> list[Donor]:
    """Return the donors of one face, with their outlines corrected if it has such a moustache."""
    heights = np.stack([donor.outline[..., 1] for donor in donors])
    thicknesses = heights[:, BOTTOM] - heights[:, LOWER_EDGE]
    if len(donors) < _FEWEST_DONORS or not _has_moustache(donors, heights, thicknesses):
        return donors
    lower_edges = heights[:, BOTTOM] - np.quantile(thicknesses, _THINNEST, axis=0)
    heights[:, LOWER_EDGE] = np.maximum(heights[:, LOWER_EDGE], lower_edges)
    for curve in (TOP, UPPER_EDGE):  # the moustache itself hardly moves
        heights[:, curve] = np.minimum(heights[:, curve], np.quantile(heights[:, curve], _HIGHEST, axis=0))
    return [donor.with_heights(own) for donor, own in zip(donors, heights, strict=True)]


def _has_moustache(donors: list[Donor], heights: np.ndarray, thicknesses: np.ndarray) -> bool:
    drops = (heights[:, BOTTOM] - heights[:, UPPER_EDGE])[:, MIDDLE].mean(axis=1)
    (variance, covariance), _ = np.cov(drops, thicknesses[:, MIDDLE].mean(axis=1))
    if covariance <= _THICKENING * variance:
        return False
    paleness = [_redness(donor, LOWER_EDGE, BOTTOM) - _redness(donor, TOP, UPPER_EDGE) for donor in donors]
    return bool(np.median(paleness) > _PALER_UPPER_LIP)


def _redness(donor: Donor, *curves: int) -> float:
    """Measure it halfway between two curves, away from the corners of the mouth."""
    points = donor.outline_in_view[list(curves), 2:-2].mean(axis=0)
    red, green, _ = np.log(donor.patch.colours_at(points[None])[0].clip(min=0) + 16).T
    return float(np.median(red - green))
