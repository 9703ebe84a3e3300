"""Blending a redrawn mouth and jaw into the frame it came from."""

import cv2
import numpy as np

from pipelines.faces.landmarks import JAW, OUTER_EYE_CORNERS, UNDER_NOSE

# As shares of the crop's side.
_FEATHER = 0.022
_LOWEST = 0.95
_COLOUR_REACH = 0.12
_INSIDE_THE_CHEEKS = 0.84

_CELLS = 24  # along each side of the grid on which colours are matched
_BLACK = 4  # keeps ratios of dark colours from being all noise


def mouth_and_jaw_mask(landmarks: np.ndarray, size: int) -> np.ndarray:
    """The opacity of a redrawn crop, from the face's landmarks within it.

    It runs from the nose to below any chin. Following the source's own chin would leave that
    showing under a jaw that is drawn more closed, and cut off one that is drawn more open.
    """
    nose = landmarks[UNDER_NOSE, :2]
    outline = landmarks[JAW, :2] - nose
    outline[:, 0] *= _INSIDE_THE_CHEEKS
    across, down = np.diff(landmarks[OUTER_EYE_CORNERS, :2], axis=0)[0]  # a box crop is not levelled
    outline[:, 1] = outline[:, 1].clip(min=outline[:, 0] * down / max(across, abs(down), 1))
    outline[:, 1] *= (_LOWEST * size - nose[1]) / max(outline[:, 1].max(), 1)
    return _feathered(outline + nose, size)


def lower_half_mask(size: int) -> np.ndarray:
    """The same for a face without landmarks, whose mouth may be anywhere that the generator could not see."""
    low, high = (1 - _LOWEST) * size - 1, _LOWEST * size
    return _feathered(np.array([[x, y] for x in (low, high) for y in (size / 2, high)]), size)


def _feathered(outline: np.ndarray, size: int) -> np.ndarray:
    solid = np.zeros((size, size), np.uint8)
    corners = cv2.convexHull(np.rint(outline * 16).astype(np.int32))
    cv2.fillConvexPoly(solid, corners, 255, cv2.LINE_AA, shift=4)
    mask = cv2.GaussianBlur(solid / np.float32(255), (0, 0), _FEATHER * size, borderType=cv2.BORDER_CONSTANT)
    return ((mask - 0.02) / 0.96).clip(0, 1)


def match_colour(
    drawn: np.ndarray, original: np.ndarray, mask: np.ndarray, visible: np.ndarray | None = None
) -> np.ndarray:
    """Shift a redrawn crop's colours, smoothly, to meet the original's along the mask's `visible` edge."""
    return drawn + cv2.resize(_along_edge(original - drawn, _edge(mask, visible)), mask.shape[::-1])


def match_light(
    borrowed: np.ndarray, original: np.ndarray, mask: np.ndarray, visible: np.ndarray | None = None
) -> np.ndarray:
    """Scale real pixels, smoothly, to meet the original's along the mask's `visible` edge."""
    edge = _edge(mask, visible)
    wanted, found = (_along_edge(rgb, edge).clip(min=0) + _BLACK for rgb in (original, borrowed))
    return borrowed * cv2.resize(wanted / found, mask.shape[::-1])


def _edge(mask: np.ndarray, visible: np.ndarray | None) -> np.ndarray:
    """Return coarse weights that peak along a mask's edge, and are zero in cells that are partly hidden."""
    coarse = _coarse(mask)
    edge = coarse * (1 - coarse)
    return edge if visible is None else edge * (_coarse(visible) > 0.99)


def _along_edge(rgb: np.ndarray, edge: np.ndarray) -> np.ndarray:
    """Return a coarse picture of the colour at the nearest parts of an edge."""
    weights = edge[..., None]
    spread = cv2.GaussianBlur(np.dstack([_coarse(rgb) * weights, weights]), (0, 0), _COLOUR_REACH * _CELLS)
    return spread[..., :3] / (spread[..., 3:] + 1e-5)


def _coarse(image: np.ndarray) -> np.ndarray:
    return cv2.resize(cv2.resize(image, (2 * _CELLS,) * 2), (_CELLS,) * 2, interpolation=cv2.INTER_AREA)
