"""Affine maps of the plane, as 2 x 3 matrices. Pixel centres lie at whole coordinates."""

import math

import cv2
import numpy as np


def compose(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The map that applies `inner`, then `outer`."""
    matrix = outer[:, :2] @ inner
    matrix[:, 2] += outer[:, 2]
    return matrix


def invert(matrix: np.ndarray) -> np.ndarray:
    return cv2.invertAffineTransform(matrix)


def apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map (..., 2) points. With (..., 3), depth is scaled as lengths are."""
    if points.shape[-1] == 2:
        return points @ matrix[:, :2].T + matrix[:, 2]
    (a, b, x), (c, d, y) = matrix.tolist()
    spatial = np.array([[a, b, 0, x], [c, d, 0, y], [0, 0, magnification(matrix), 0]])
    return cv2.transform(points.reshape(1, -1, 3), spatial).reshape(points.shape)


def magnification(matrix: np.ndarray) -> float:
    (a, b, _), (c, d, _) = matrix.tolist()
    return math.sqrt(abs(a * d - b * c))


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1.0, 0.0, x], [0.0, 1.0, y]])


def resizing(x: float, y: float) -> np.ndarray:
    """Where pixels go when a picture is stretched by these factors."""
    return np.array([[x, 0.0, (x - 1) / 2], [0.0, y, (y - 1) / 2]])


def square_view(centre: np.ndarray, side: float, angle: float, size: int) -> np.ndarray:
    """The map from a picture onto `size` x `size` pixels that show a turned square of it."""
    cos, sin = math.cos(angle) * size / side, math.sin(angle) * size / side
    (x, y), middle = centre.tolist(), (size - 1) / 2
    return np.array([[cos, sin, middle - cos * x - sin * y], [-sin, cos, middle + sin * x - cos * y]])
