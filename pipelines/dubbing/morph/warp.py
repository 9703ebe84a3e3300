"""Warps that carry one outline of lips and jaw onto another, and the masks that blend the result.

A warp is a backward displacement field: for each point of the target, it says how far away the source's
pixel lies. It is worked out on a coarse grid in the view, and then resampled to the pixels of a patch.

- Across, the two corners and the middle of the mouth are matched, and the cheeks follow less and less.
- Down each column, the heights of the five curves are the knots of a piecewise linear map, so lip lands on
  lip and jaw on jaw. Two more knots in the aperture make the teeth move with their lips, unstretched.

Nothing moves above the nose, beside the jaw, or beyond a narrow band under the chin, so collars and
backgrounds stay straight. Outlines here are (5, 11, 2), in the view, in head sizes. A box is (2, 2): its top
left corner, then its bottom right one.
"""

import cv2
import numpy as np

from pipelines.faces.mouths import BOTTOM, JAW, LOWER_EDGE, TOP, UPPER_EDGE
from pipelines.media.patch import Patch
from pipelines.utils import affine

# In head sizes.
_BAND_UNDER_CHIN = 0.11
_CHEEK_REACH = 0.4  # how far from the corners of the mouth the cheeks still follow them
_MARGIN_BESIDE_LIPS = 0.34
_MARGIN_BELOW_LIPS = 0.3
_MOUTH_FEATHER = 0.2
_MIN_INSIDE_FEATHER = 0.07
_MAX_INSIDE_FEATHER = 0.12

_INSIDE_FEATHER_FRACTION = 0.6  # of a lip's thickness
_UPPER_TEETH_FRACTION = 0.45  # of the aperture, which moves with the upper lip
_LOWER_TEETH_FRACTION = 0.25  # of the aperture, which moves with the lower lip
_MAX_CLEARANCE_FRACTION = 0.7  # the longest displacement, as a fraction of the distance to an occluder
_GRID_COLUMNS = 64
_GRID_ROWS_RANGE = (32, 256)


def lower_face_box(*outlines: np.ndarray) -> np.ndarray:
    """Return the box of the view that warps between these outlines can change."""
    points = np.concatenate(outlines).reshape(-1, 2)
    (left, _), (right, bottom) = points.min(axis=0), points.max(axis=0)
    return np.array([[left - 0.02, -0.02], [right + 0.02, bottom + _BAND_UNDER_CHIN + 0.02]])


def mouth_box(outline: np.ndarray, padding: float = 0.0) -> np.ndarray:
    """Return the box of the view that a donor supplies: the lips and the skin round them, up to the nose."""
    points = outline[:JAW].reshape(-1, 2)
    (left, _), (right, bottom) = points.min(axis=0), points.max(axis=0)
    beside = _MARGIN_BESIDE_LIPS + padding
    return np.array(
        [[left - beside, -0.02 - padding], [right + beside, bottom + _MARGIN_BELOW_LIPS + padding]]
    )


class WarpGrid:
    """A grid over a box of the view, on which warps and masks are computed for one target outline.

    Each is a field: an array with a value for every (row, column) of the grid. `resample` takes it to pixels.
    """

    def __init__(self, target: np.ndarray, box: np.ndarray, pixels_per_head: float) -> None:
        (left, top), (right, bottom) = box
        rows = int(np.clip((bottom - top) * pixels_per_head * 1.25, *_GRID_ROWS_RANGE))
        self._xs, self._ys = np.linspace(left, right, _GRID_COLUMNS), np.linspace(top, bottom, rows)
        x_step, y_step = self._xs[1] - left, self._ys[1] - top
        self._from_view = np.array([[1 / x_step, 0, -left / x_step], [0, 1 / y_step, -top / y_step]])
        self._target = target
        self._heights = _curve_heights(target, self._xs)
        self._anchor_xs = _anchor_xs(target)
        self._jaw_left, self._jaw_right = target[JAW, :, 0].min(), target[JAW, :, 0].max()

    def resample(self, patch: Patch, field: np.ndarray) -> np.ndarray:
        """Return a field's float32 value at each pixel of a patch."""
        return cv2.warpAffine(
            field.astype(np.float32, copy=False),
            affine.compose(self._from_view, patch.to_view),
            patch.size,
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )

    def displacements(self, source: np.ndarray, coverage: float = 1.0, bite: float = 0.0) -> np.ndarray:
        """Return the (rows, columns, 2) field that warps an image with the `source` outline onto the target.

        The source's aperture is spread over the top `coverage` of the target's. At a `bite` of 1, the lower
        lip hides all of it but the upper teeth.
        """
        xs = self._xs
        left, _, right = self._anchor_xs
        # The lips' movement dies away across the cheeks, and ends at these columns.
        start = max(min(self._jaw_left, left - 0.05), left - _CHEEK_REACH)
        end = min(max(self._jaw_right, right + 0.05), right + _CHEEK_REACH)
        across = np.interp(
            xs, [start, *self._anchor_xs, end], [0, *(_anchor_xs(source) - self._anchor_xs), 0]
        )

        down = _curve_heights(source, xs + across) - self._heights
        down[:JAW] *= np.interp(xs, [start, left, right, end], [0, 1, 1, 0])
        down[JAW] = np.interp(xs, self._target[JAW, :, 0], source[JAW, :, 1] - self._target[JAW, :, 1])

        # The sideways movement is whole on the lips, and fades towards the nose and the jaw.
        top, _, _, bottom, jaw = self._heights
        ys = self._ys[:, None]
        near_lips = np.minimum(ys / top.clip(min=0.05), (jaw - ys) / (jaw - bottom).clip(min=0.1))

        field = np.empty((len(ys), _GRID_COLUMNS, 2), np.float32)
        field[..., 0] = across * near_lips.clip(0, 1)
        field[..., 1] = self._vertical_field(down, coverage, bite)
        return field

    def _vertical_field(self, down: np.ndarray, coverage: float, bite: float) -> np.ndarray:
        """Interpolate the (5, columns) vertical displacements of the curves to every row of the grid."""
        top, upper, lower, bottom, jaw = self._heights
        covered = coverage * (lower - upper)
        # Teeth are measured against the smaller of the two apertures, so that they fit in both.
        gap = np.minimum(covered, lower - upper + down[LOWER_EDGE] - down[UPPER_EDGE]).clip(min=0)
        upper_teeth = _UPPER_TEETH_FRACTION + bite * (0.95 - _UPPER_TEETH_FRACTION)
        lower_teeth = _LOWER_TEETH_FRACTION * (1 - bite)
        zero = np.zeros_like(self._xs)
        knots = [  # a height in the target, and the displacement there
            (zero, zero),  # under the nose
            (top, down[TOP]),
            (upper, down[UPPER_EDGE]),
            (upper + upper_teeth * gap, down[UPPER_EDGE]),
            (upper + covered - lower_teeth * gap, down[LOWER_EDGE] + lower - upper - covered),
            (lower, down[LOWER_EDGE]),
            (bottom, down[BOTTOM]),
            (jaw, down[JAW]),
            (jaw + down[JAW].clip(min=0) + _BAND_UNDER_CHIN, zero),
        ]
        heights, shifts = np.array(knots).transpose(1, 2, 0)
        # One interpolation serves all columns, when they are laid end to end.
        starts = 100.0 * np.arange(_GRID_COLUMNS)[:, None]
        heights = np.maximum.accumulate(heights, axis=1) + starts
        return np.interp(self._ys + starts, heights.ravel(), shifts.ravel()).T

    def mouth_mask(self) -> np.ndarray:
        """Return the donors' opacity: 1 on the lips, fading out within the face, between nose and jaw."""
        xs, ys = self._xs, self._ys[:, None]
        top, _, _, bottom, jaw = self._heights
        from_sides = np.minimum(xs - max(xs[0], self._jaw_left), min(xs[-1], self._jaw_right) - xs)
        below_nose = ys / (0.75 * top.min()).clip(min=0.05)
        above_chin = (np.minimum(bottom + _MARGIN_BELOW_LIPS, jaw - 0.05) - ys) / _MOUTH_FEATHER
        return smoothstep(from_sides / _MOUTH_FEATHER) * smoothstep(below_nose) * smoothstep(above_chin)

    def inside_mask(self) -> np.ndarray:
        """Return the inside donor's opacity: 1 on the aperture and its edges, fading out across the lips."""
        top, upper, lower, bottom, _ = self._heights
        left, right = self._target[UPPER_EDGE, [0, -1], 0]
        ys = self._ys[:, None]
        upper_feather, lower_feather = (
            (_INSIDE_FEATHER_FRACTION * thickness).clip(_MIN_INSIDE_FEATHER, _MAX_INSIDE_FEATHER)
            for thickness in (upper - top, bottom - lower)
        )
        above_or_below = np.maximum((upper - ys) / upper_feather, (ys - lower) / lower_feather)
        beside = np.maximum(left - self._xs, self._xs - right) / _MAX_INSIDE_FEATHER
        return smoothstep(1.4 * (1 - above_or_below)) * smoothstep(1.4 * (1 - beside))

    def aperture_coordinates(self) -> np.ndarray:
        """Return a (rows, columns, 3) field of where each point lies in the aperture.

        The three values are its fraction of the way from the left corner to the right one, its distance
        below the upper edge, and its distance above the lower edge.
        """
        left, right = self._target[UPPER_EDGE, [0, -1], 0]
        ys = self._ys[:, None]
        across = np.broadcast_to((self._xs - left) / (right - left), (len(ys), _GRID_COLUMNS))
        return np.dstack([across, ys - self._heights[UPPER_EDGE], self._heights[LOWER_EDGE] - ys])

    def aperture_box(self) -> np.ndarray:
        """Return the box of the view that holds the aperture and the feather of `inside_mask`."""
        edges = self._target[[UPPER_EDGE, LOWER_EDGE]].reshape(-1, 2)
        return np.array([edges.min(axis=0) - _MAX_INSIDE_FEATHER, edges.max(axis=0) + _MAX_INSIDE_FEATHER])


def limit_near_occluder(displacements: np.ndarray, clearance: np.ndarray) -> np.ndarray:
    """Shorten displacements near an occluder, so that no pixel on it moves and no pixel is taken from it.

    `clearance` is each pixel's distance from the occluder, in head sizes.
    """
    lengths = np.maximum(cv2.magnitude(*cv2.split(displacements)), 1e-6)
    return displacements * np.minimum(_MAX_CLEARANCE_FRACTION * clearance / lengths, 1)[..., None]


def smoothstep(values: np.ndarray) -> np.ndarray:
    """Return 0 for values below 0 and 1 for those above 1, with a smooth cubic step between."""
    values = values.clip(0, 1)
    return values * values * (3 - 2 * values)


def _curve_heights(outline: np.ndarray, xs: np.ndarray) -> np.ndarray:
    """Return the (5, columns) heights of the curves at `xs`, smoothed. None rises above the one before it."""
    curves = np.array([np.interp(xs, np.maximum.accumulate(x), y) for x, y in outline.mT])
    return np.maximum.accumulate(cv2.GaussianBlur(curves, (5, 1), 0, borderType=cv2.BORDER_REPLICATE))


def _anchor_xs(outline: np.ndarray) -> np.ndarray:
    """Return the x of the lips' left corner, middle and right corner."""
    return np.sort(outline[:JAW, ::5, 0].mean(axis=0))
