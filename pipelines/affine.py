"""Affine maps of the plane, as 2 x 3 matrices. Pixel centres lie at whole coordinates."""

import numpy as np


def compose(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The map that applies `inner`, then `outer`."""
    return outer @ np.vstack([inner, [0.0, 0.0, 1.0]])


def invert(matrix: np.ndarray) -> np.ndarray:
    linear = np.linalg.inv(matrix[:, :2])
    return np.column_stack([linear, -linear @ matrix[:, 2]])


def apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map (..., 2) points. With (..., 3), depth is scaled as lengths are."""
    moved = points[..., :2] @ matrix[:, :2].T + matrix[:, 2]
    return np.concatenate([moved, points[..., 2:] * magnification(matrix)], axis=-1)


def magnification(matrix: np.ndarray) -> float:
    return float(abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]) ** 0.5)


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1.0, 0.0, x], [0.0, 1.0, y]])


def resizing(x: float, y: float) -> np.ndarray:
    """Where pixels go when a picture is stretched by these factors."""
    return np.array([[x, 0.0, (x - 1) / 2], [0.0, y, (y - 1) / 2]])


def square_view(centre: np.ndarray, side: float, angle: float, size: int) -> np.ndarray:
    """The map from a picture onto `size` x `size` pixels that show a turned square of it."""
    cos, sin = np.cos(angle), np.sin(angle)
    linear = np.array([[cos, sin], [-sin, cos]]) * size / side
    return np.column_stack([linear, (size - 1) / 2 - linear @ centre[:2]])
