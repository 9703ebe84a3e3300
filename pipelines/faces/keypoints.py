"""ObamaNet's twenty lip points: taken from a face, put back on one, and drawn for the U-Net."""

import cv2
import numpy as np

from lipsync_models.obamanet import ObamaNetConfig
from pipelines.faces.face import StabilisedFace
from pipelines.faces.mouths import BOTTOM, LOWER_EDGE, TOP, UPPER_EDGE

# Where an outline has the paper's points: twelve round the lips and eight round the aperture, clockwise.
_PLACES = {
    TOP: (0, 2, 4, 5, 6, 8, 10),
    BOTTOM: (8, 7, 5, 3, 2),
    UPPER_EDGE: (0, 3, 5, 7, 10),
    LOWER_EDGE: (7, 5, 3),
}
_CURVES, _ALONG = np.array([(curve, place) for curve, places in _PLACES.items() for place in places]).T
_CONTOURS = ((slice(0, 12), (255, 0, 0)), (slice(12, 20), (0, 255, 0)))
_FINER, _FRACTION_BITS = 4, 4  # lines are drawn large and shrunk, so that they move by less than a pixel


class Keypoints:
    def __init__(self, face: StabilisedFace) -> None:
        points = face.outlines[:, _CURVES, _ALONG]
        self.points = points[..., :2]
        """(frames, 20, 2), in the head's axes."""
        self._depths = np.median(points[..., 2:], axis=0)
        from_views = np.linalg.inv(face.to_views[..., :2])
        self._axes = face.projections @ from_views.mT
        self._origins = -(from_views @ face.to_views[..., 2:])[..., 0]

    def in_picture(self, points: np.ndarray, position: int) -> np.ndarray:
        """Where any (20, 2) points lie when the head is as in one of the frames."""
        return np.hstack([points, self._depths]) @ self._axes[position] + self._origins[position]


def opening(points: np.ndarray) -> np.ndarray:
    return (points[..., 17:20, 1] - points[..., 13:16, 1]).mean(axis=-1)


def sketched(crop: np.ndarray, points: np.ndarray, config: ObamaNetConfig) -> np.ndarray:
    """A crop with its mouth and jaw blanked, and the outline of these points drawn there."""
    rows, columns = config.blanked()
    sketch = crop.copy()
    height, width = sketch[rows, columns].shape[:2]
    large = np.zeros((height * _FINER, width * _FINER, 3), np.uint8)
    corners = ((points - (columns.start, rows.start) + 0.5) * _FINER - 0.5) * 2**_FRACTION_BITS
    thickness = round(_FINER * len(crop) / 96)
    for part, colour in _CONTOURS:
        contour = corners[part].round().astype(np.int32)
        cv2.polylines(large, [contour], True, colour, thickness, cv2.LINE_8, _FRACTION_BITS)
    sketch[rows, columns] = cv2.resize(large, (width, height), interpolation=cv2.INTER_AREA)
    return sketch
