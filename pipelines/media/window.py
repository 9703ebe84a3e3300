"""Showing only a part of each picture, or showing it smaller."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Viewport:
    """In pixels of an upright picture that has been shrunk."""

    left: int
    top: int
    width: int
    height: int
    shrink: int

    def cut(self, planes: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        rows, columns = planes[0].shape
        x0, y0, x1, y1 = (
            np.array([self.left, self.top, self.left + self.width, self.top + self.height]) * self.shrink
        )

        def part(plane: np.ndarray) -> np.ndarray:
            size = self.width * plane.shape[1] // columns, self.height * plane.shape[0] // rows
            # An edge may run through the middle of a colour sample.
            whole = cv2.resize(plane, (columns, rows), interpolation=cv2.INTER_NEAREST)
            return cv2.resize(whole[y0:y1, x0:x1], size, interpolation=cv2.INTER_AREA)

        return tuple(map(part, planes))
