"""Affine transforms of the plane, as (2, 3) matrices. Pixel centres lie at whole coordinates."""

import math

import cv2
import numpy as np


def compose(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Return the transform that applies `inner` and then `outer`."""
    matrix = outer[:, :2] @ inner
    matrix[:, 2] += outer[:, 2]
    return matrix


def invert(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse transform."""
    return cv2.invertAffineTransform(matrix)


def apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Transform (..., 2) points. With (..., 3) points, depth is scaled by the same factor as lengths."""
    if points.shape[-1] == 2:
        return points @ matrix[:, :2].T + matrix[:, 2]
    (a, b, x), (c, d, y) = matrix.tolist()
    spatial = np.array([[a, b, 0, x], [c, d, 0, y], [0, 0, magnification(matrix), 0]])
    return cv2.transform(points.reshape(1, -1, 3), spatial).reshape(points.shape)


def magnification(matrix: np.ndarray) -> float:
    """Return the factor by which a transform scales lengths."""
    (a, b, _), (c, d, _) = matrix.tolist()
    return math.sqrt(abs(a * d - b * c))


def translation(x: float, y: float) -> np.ndarray:
    """Return the transform that shifts points by (x, y)."""
    return np.array([[1.0, 0.0, x], [0.0, 1.0, y]])


def resizing(x: float, y: float) -> np.ndarray:
    """Return the transform of pixel centres when an image is stretched by these factors."""
    return np.array([[x, 0.0, (x - 1) / 2], [0.0, y, (y - 1) / 2]])


def square_view(centre: np.ndarray, side: float, angle: float, size: int) -> np.ndarray:
    """Return the transform from an image onto a `size` x `size` crop of it.

    The crop shows the square with this `centre` and `side` in pixels, rotated by `angle` in radians.
    """
    cos, sin = math.cos(angle) * size / side, math.sin(angle) * size / side
    x, y = centre.tolist()
    middle = (size - 1) / 2
    return np.array([[cos, sin, middle - cos * x - sin * y], [-sin, cos, middle + sin * x - cos * y]])
