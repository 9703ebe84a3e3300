"""Blending a redrawn mouth and jaw into the frame it came from."""

import cv2
import numpy as np

from pipelines.faces.landmarks import JAW, UNDER_NOSE

# As shares of the crop's side.
_FEATHER = 0.022
_LOWEST = 0.95
_COLOUR_REACH = 0.12
_INSIDE_THE_CHEEKS = 0.84


def mouth_and_jaw_mask(landmarks: np.ndarray, size: int) -> np.ndarray:
    """The opacity of a redrawn crop, from the face's landmarks within it.

    It runs from the nose to below any chin. Following the source's own chin would leave that
    showing under a jaw that is drawn more closed, and cut off one that is drawn more open.
    """
    nose = landmarks[UNDER_NOSE, :2]
    outline = landmarks[JAW, :2] - nose
    outline[:, 0] *= _INSIDE_THE_CHEEKS
    outline[:, 1] = outline[:, 1].clip(min=0)
    outline[:, 1] *= (_LOWEST * size - nose[1]) / max(outline[:, 1].max(), 1)
    solid = np.zeros((size, size), np.uint8)
    corners = cv2.convexHull(np.rint((outline + nose) * 16).astype(np.int32))
    cv2.fillConvexPoly(solid, corners, 255, cv2.LINE_AA, shift=4)
    mask = cv2.GaussianBlur(solid / np.float32(255), (0, 0), _FEATHER * size, borderType=cv2.BORDER_CONSTANT)
    return ((mask - 0.02) / 0.96).clip(0, 1)


def match_colour(drawn: np.ndarray, original: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Shift a redrawn crop's colours, smoothly, to meet the original's along the mask's edge."""
    edge = (mask * (1 - mask))[..., None]
    weighted = np.concatenate([(original - drawn) * edge, edge], axis=-1)
    coarse = cv2.resize(weighted, (24, 24), interpolation=cv2.INTER_AREA)
    spread = cv2.GaussianBlur(coarse, (0, 0), _COLOUR_REACH * 24)
    shift = spread[..., :3] / (spread[..., 3:] + 1e-5)
    return drawn + cv2.resize(shift, mask.shape, interpolation=cv2.INTER_LINEAR)
