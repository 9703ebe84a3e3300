"""How a donor's lips and teeth look, whatever shape its mouth has."""

from typing import NamedTuple

import cv2
import numpy as np

from pipelines.faces.mouths import BOTTOM, LOWER_EDGE, TOP, UPPER_EDGE
from pipelines.media.patch import Patch
from pipelines.media.timing import interpolate_rows

_COLUMNS = np.linspace(1, 9, 32)  # positions along the eleven points of a curve
_ROWS = np.linspace(0.15, 0.85, 8)[:, None, None]  # shares of the way from one curve to the next
_UPPER_TEETH = np.linspace(0.02, 0.06, 3)[:, None, None] * (0, 1)  # in head sizes under the upper lip


class Appearance(NamedTuple):
    """Brightness is given as a multiple of the mean brightness round the mouth."""

    lips: np.ndarray
    """The brightness on a grid that is stretched over both lips."""
    inside: np.ndarray
    """The same for the aperture."""
    detail: float
    """The contrast along the lips, which motion blur and compression take away."""
    upper_teeth: float
    """The brightness just under the upper lip."""
    skin: np.ndarray
    """The mean RGB round the mouth."""

    @classmethod
    def of(cls, patch: Patch, outline: np.ndarray, visible: np.ndarray | None = None) -> "Appearance":
        """Measure the mouth in a patch, whose outline is given in the patch's view."""
        counted = None if visible is None or visible.max() < 1 else (visible == 1).astype(np.uint8)
        skin = np.array(cv2.mean(patch.rgb, counted)[:3], np.float32).clip(min=1)
        top, upper, lower, bottom = (
            interpolate_rows(outline[curve], _COLUMNS) for curve in (TOP, UPPER_EDGE, LOWER_EDGE, BOTTOM)
        )
        grids = [
            start + _ROWS * (end - start) for start, end in ((top, upper), (lower, bottom), (upper, lower))
        ]
        brightness = patch.brightness_at(np.concatenate([*grids, upper + _UPPER_TEETH])) / skin.mean()
        lips, inside, teeth = np.split(brightness, [2 * len(_ROWS), 3 * len(_ROWS)])
        detail = float(np.median(abs(np.diff(lips, n=2, axis=1))))
        return cls(lips.ravel(), inside.ravel(), detail, float(teeth[:, 8:-8].mean()), skin)
