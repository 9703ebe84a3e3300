"""Warps that carry one outline of lips and jaw onto another, column by column of the view.

Down each column the curves are the knots of a piecewise linear map. Nothing moves above the nose,
beside the jaw, or beyond a narrow band under the chin, so collars and backgrounds stay straight.
"""

import cv2
import numpy as np

from pipelines.faces.mouths import BOTTOM, JAW, LOWER_EDGE, TOP, UPPER_EDGE
from pipelines.media.patch import Patch
from pipelines.utils import affine

# In head sizes.
_UNDER_THE_CHIN = 0.11
_BESIDE_THE_LIPS = 0.4  # how far the cheeks follow the corners of the mouth
_MARGIN_BESIDE, _MARGIN_BELOW, _FEATHER = 0.34, 0.3, 0.2
_INNER_LIP, _LEAST_INNER_LIP, _MOST_INNER_LIP = 0.6, 0.07, 0.12  # a share of a lip, and limits to that
_SHARE_OF_CLEARANCE = 0.7  # the longest displacement, as a share of the distance to an occluder
_COLUMNS, _MOST_ROWS = 64, 256
_UPPER_TEETH, _LOWER_TEETH = 0.45, 0.25  # shares of the aperture that move with a lip, unstretched


def face_box(*outlines: np.ndarray) -> np.ndarray:
    """The corners of the part of the view that warps between these outlines can change."""
    points = np.concatenate(outlines).reshape(-1, 2)
    (left, _), (right, bottom) = points.min(axis=0), points.max(axis=0)
    return np.array([[left - 0.02, -0.02], [right + 0.02, bottom + _UNDER_THE_CHIN + 0.02]])


def mouth_box(outline: np.ndarray, spare: float = 0.0) -> np.ndarray:
    """The corners of the part of the view that a donor supplies."""
    points = outline[:JAW].reshape(-1, 2)
    (left, _), (right, bottom) = points.min(axis=0), points.max(axis=0)
    beside = _MARGIN_BESIDE + spare
    return np.array([[left - beside, -0.02 - spare], [right + beside, bottom + _MARGIN_BELOW + spare]])


class Mesh:
    """A grid over a box of the view, on which fields are worked out for a target outline."""

    def __init__(self, target: np.ndarray, box: np.ndarray, pixels_per_head: float) -> None:
        (left, top), (right, bottom) = box
        rows = int(np.clip((bottom - top) * pixels_per_head * 1.25, 32, _MOST_ROWS))
        self._xs, self._ys = np.linspace(left, right, _COLUMNS), np.linspace(top, bottom, rows)
        x_step, y_step = self._xs[1] - left, self._ys[1] - top
        self._from_view = np.array([[1 / x_step, 0, -left / x_step], [0, 1 / y_step, -top / y_step]])
        self._target = target
        self._curves = _heights(target, self._xs)
        self._corners = _landmarks_across(target)
        self._sides = target[JAW, :, 0].min(), target[JAW, :, 0].max()

    def onto(self, patch: Patch, field: np.ndarray) -> np.ndarray:
        """A field of this grid at each pixel of a patch."""
        return cv2.warpAffine(
            field.astype(np.float32, copy=False),
            affine.compose(self._from_view, patch.to_view),
            patch.size,
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )

    def displacements(self, source: np.ndarray, kept: float = 1.0, bite: float = 0.0) -> np.ndarray:
        """How far each point must look to find its pixel in a view with the `source` outline.

        The source's aperture is stretched over the upper share `kept` of the target's. At a `bite` of 1,
        the lower lip covers all of it but the upper teeth.
        """
        xs, ys, (left, _, right) = self._xs, self._ys, self._corners
        sides = min(self._sides[0], left - 0.05), max(self._sides[1], right + 0.05)
        ends = max(sides[0], left - _BESIDE_THE_LIPS), min(sides[1], right + _BESIDE_THE_LIPS)
        moves = _landmarks_across(source) - self._corners
        across = np.interp(xs, [ends[0], *self._corners, ends[1]], [0, *moves, 0])
        top, upper, lower, bottom, jaw = self._curves
        down = _heights(source, xs + across) - self._curves
        down[:JAW] *= np.interp(xs, [ends[0], left, right, ends[1]], [0, 1, 1, 0])
        down[JAW] = np.interp(xs, self._target[JAW, :, 0], source[JAW, :, 1] - self._target[JAW, :, 1])
        shown = kept * (lower - upper)
        teeth = np.minimum(shown, lower - upper + down[LOWER_EDGE] - down[UPPER_EDGE]).clip(min=0)
        upper_teeth, lower_teeth = _UPPER_TEETH + bite * (0.95 - _UPPER_TEETH), _LOWER_TEETH * (1 - bite)
        still = np.zeros_like(xs)
        knots = [
            (still, still),
            (top, down[TOP]),
            (upper, down[UPPER_EDGE]),
            (upper + upper_teeth * teeth, down[UPPER_EDGE]),
            (upper + shown - lower_teeth * teeth, down[LOWER_EDGE] + lower - upper - shown),
            (lower, down[LOWER_EDGE]),
            (bottom, down[BOTTOM]),
            (jaw, down[JAW]),
            (jaw + down[JAW].clip(min=0) + _UNDER_THE_CHIN, still),
        ]
        heights, shifts = np.array(knots).transpose(1, 2, 0)
        # One interpolation serves all columns, when they are laid end to end.
        starts = 100.0 * np.arange(_COLUMNS)[:, None]
        heights = np.maximum.accumulate(heights, axis=1) + starts
        field = np.empty((len(ys), _COLUMNS, 2), np.float32)
        field[..., 1] = np.interp(ys + starts, heights.ravel(), shifts.ravel()).T
        near_lips = np.minimum(ys[:, None] / top.clip(min=0.05), self._above_jaw(bottom))
        field[..., 0] = across * near_lips.clip(0, 1)
        return field

    def mouth_mask(self) -> np.ndarray:
        """Opaque on the lips, and fading out within the face: under the nose and above the jaw."""
        xs, ys = self._xs, self._ys[:, None]
        top, _, _, bottom, jaw = self._curves
        inside = np.minimum(xs - max(xs[0], self._sides[0]), min(xs[-1], self._sides[1]) - xs) / _FEATHER
        below_nose = ys / (0.75 * top.min()).clip(min=0.05)
        above_chin = (np.minimum(bottom + _MARGIN_BELOW, jaw - 0.05) - ys) / _FEATHER
        return ease(inside) * ease(below_nose) * ease(above_chin)

    def inside_mask(self) -> np.ndarray:
        """Opaque on the aperture and the inner edges of the lips, and fading out across the lips."""
        top, upper, lower, bottom, _ = self._curves
        ys, (left, right) = self._ys[:, None], self._target[UPPER_EDGE, [0, -1], 0]
        above = (upper - ys) / (_INNER_LIP * (upper - top)).clip(_LEAST_INNER_LIP, _MOST_INNER_LIP)
        below = (ys - lower) / (_INNER_LIP * (bottom - lower)).clip(_LEAST_INNER_LIP, _MOST_INNER_LIP)
        beside = np.maximum(left - self._xs, self._xs - right) / _MOST_INNER_LIP
        return ease(1.4 * (1 - np.maximum(above, below))) * ease(1.4 * (1 - beside))

    def aperture(self) -> np.ndarray:
        """At each point: its share of the way across the aperture, and its depths within the two edges."""
        left, right = self._target[UPPER_EDGE, [0, -1], 0]
        ys = self._ys[:, None]
        across = np.broadcast_to((self._xs - left) / (right - left), (len(ys), _COLUMNS))
        return np.dstack([across, ys - self._curves[UPPER_EDGE], self._curves[LOWER_EDGE] - ys])

    def aperture_box(self) -> np.ndarray:
        edges = self._target[[UPPER_EDGE, LOWER_EDGE]].reshape(-1, 2)
        return np.array([edges.min(axis=0) - _MOST_INNER_LIP, edges.max(axis=0) + _MOST_INNER_LIP])

    def _above_jaw(self, bottom: np.ndarray) -> np.ndarray:
        jaw = self._curves[JAW]
        return (jaw - self._ys[:, None]) / (jaw - bottom).clip(min=0.1)


def kept_clear(displacements: np.ndarray, clearance: np.ndarray) -> np.ndarray:
    """Shorten displacements near an occluder, so that no pixel on it moves and no pixel is taken from it."""
    lengths = np.maximum(cv2.magnitude(*cv2.split(displacements)), 1e-6)
    return displacements * np.minimum(_SHARE_OF_CLEARANCE * clearance / lengths, 1)[..., None]


def ease(values: np.ndarray) -> np.ndarray:
    """A smooth step from 0 to 1 over that range."""
    values = values.clip(0, 1)
    return values * values * (3 - 2 * values)


def _heights(outline: np.ndarray, xs: np.ndarray) -> np.ndarray:
    """Each curve at these columns, with its kinks rounded. None crosses the one before it."""
    curves = np.array([np.interp(xs, np.maximum.accumulate(x), y) for x, y in outline.mT])
    return np.maximum.accumulate(cv2.GaussianBlur(curves, (5, 1), 0, borderType=cv2.BORDER_REPLICATE))


def _landmarks_across(outline: np.ndarray) -> np.ndarray:
    """The columns of the left corner, the middle and the right corner."""
    return np.sort(outline[:JAW, ::5, 0].mean(axis=0))
