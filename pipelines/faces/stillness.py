"""Noticing that a face has not moved, which costs far less than finding its landmarks again."""

import cv2
import numpy as np

from pipelines.media.frame import Frame

_CELLS = (12, 16)  # across and down the face: a lip spans a few
_TOLERANCE = 0.12  # of the face's own contrast; about a fifth of a pixel of movement on a small face


class Snapshot:
    """How the box round some landmarks looks in one picture."""

    def __init__(self, picture: Frame, landmarks: np.ndarray) -> None:
        in_plane = landmarks[:, :2] / np.array([picture.pixel_aspect, 1], np.float32)
        left, top, width, height = cv2.boundingRect(in_plane)
        self._box = np.s_[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
        self._luma = picture.planes[0][self._box]

    def matches(self, picture: Frame) -> bool:
        if not self._luma.size:
            return False
        change = cv2.absdiff(picture.planes[0][self._box], self._luma)
        _, contrast = cv2.meanStdDev(self._luma)
        return bool(
            cv2.resize(change, _CELLS, interpolation=cv2.INTER_AREA).max() <= _TOLERANCE * contrast.item()
        )
