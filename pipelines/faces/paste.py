"""Blending a redrawn mouth and jaw into the frame it came from."""

import cv2
import numpy as np

from pipelines.faces.landmarks import JAW, OUTER_EYE_CORNERS, UNDER_NOSE

# As shares of the crop's side.
_FEATHER = 0.022
_LOWEST = 0.95
_COLOUR_REACH = 0.12
_INSIDE_THE_CHEEKS = 0.84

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


def match_colour(drawn: np.ndarray, original: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Shift a redrawn crop's colours, smoothly, to meet the original's along the mask's edge."""
    return drawn + cv2.resize(_along_edge(original - drawn, mask), mask.shape[::-1])


def match_light(borrowed: np.ndarray, original: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Scale real pixels, smoothly, to meet the original's along the mask's edge. Shadows stay dark."""
    wanted, found = (_along_edge(rgb, mask).clip(min=0) + _BLACK for rgb in (original, borrowed))
    return borrowed * cv2.resize(wanted / found, mask.shape[::-1])


def _along_edge(rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A coarse picture of the colour at the nearest parts of a mask's edge."""
    rgb, mask = (
        cv2.resize(cv2.resize(image, (48, 48)), (24, 24), interpolation=cv2.INTER_AREA)
        for image in (rgb, mask)
    )
    edge = (mask * (1 - mask))[..., None]
    spread = cv2.GaussianBlur(np.concatenate([rgb * edge, edge], axis=-1), (0, 0), _COLOUR_REACH * 24)
    return spread[..., :3] / (spread[..., 3:] + 1e-5)
