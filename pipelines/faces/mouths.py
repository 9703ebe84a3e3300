"""Mouths in the head's own axes, and the few measures that describe their shapes.

The axes have their origin under the nose and run across the face, down it and into it, in head sizes.
"""

from dataclasses import dataclass

import numpy as np

from pipelines.faces import landmarks as mesh

# An outline is these curves of the mesh, each from left to right.
_LIPS = [
    [61, 185, 40, 39, 37, 0, 267, 269, 270, 409, 291],
    [78, 191, 80, 81, 82, 13, 312, 311, 310, 415, 308],
    [78, 95, 88, 178, 87, 14, 317, 402, 318, 324, 308],
    [61, 146, 91, 181, 84, 17, 314, 405, 321, 375, 291],
]
_JAW = [172, 136, 150, 149, 148, 152, 377, 378, 379, 365, 397]
OUTLINE = np.array([*_LIPS, _JAW])
TOP, UPPER_EDGE, LOWER_EDGE, BOTTOM, JAW = range(5)
"""The top of the upper lip, the two edges of the aperture, the bottom of the lower lip, and the jaw."""
MIDDLE = slice(4, 7)
OPENING, WIDTH, DROP, FULLNESS = range(4)
"""The measures of a shape: the gap between the lips, the width, the jaw's drop and the lips' thickness."""
EXPRESSION_SECONDS = 0.6
"""The width of the Gaussian that averages speech out of a mouth's movements, and leaves its expression."""
CORNER_SHARE = 0.2
"""How far the corners of a mouth sink, as a share of how far it opens."""
SHUT = 0.015
"""The opening that the mesh reports for lips that touch."""

_UNDER_THE_NOSE = [2, 97, 326, 98, 327]
_SHUT_SHARE = 0.2
_USUAL_CHANGES, _LEAST_TELLING_SPREAD = np.array([1, -0.15, 0.8, 0.3]), 0.02


@dataclass(frozen=True, eq=False)
class HeadPoses:
    """Where a head's axes lie in each frame."""

    origins: np.ndarray
    axes: np.ndarray
    """(frames, 3, 3): a row for each axis, as long as a head size."""

    @classmethod
    def of(cls, landmarks: np.ndarray) -> "HeadPoses":
        origins = landmarks[:, _UNDER_THE_NOSE].mean(axis=1)
        across = _unit(mesh.facing(landmarks)[:, :3])
        inward = _unit(np.cross(across, origins - landmarks[:, mesh.FOREHEAD].mean(axis=1)))
        axes = np.stack([across, np.cross(inward, across), inward], axis=1)
        return cls(origins, axes * mesh.head_size(landmarks)[:, None, None])

    def outlines(self, landmarks: np.ndarray) -> np.ndarray:
        """The (frames, 5, 11, 3) outlines of lips and jaw, in the head's axes."""
        return (landmarks[:, OUTLINE] - self.origins[:, None, None]) @ np.linalg.inv(self.axes)[:, None]


def measure(outlines: np.ndarray) -> np.ndarray:
    """The (..., 4) shapes of outlines: opening, width, the jaw's drop and the lips' fullness."""
    top, upper, lower, bottom, jaw = outlines[..., MIDDLE, 1].mean(axis=-1).T
    outer, inner = (outlines[..., : UPPER_EDGE + 1, -1, 0] - outlines[..., : UPPER_EDGE + 1, 0, 0]).T
    return np.array([lower - upper, (outer + inner) / 2, jaw, (upper - top) + (bottom - lower)]).T.copy()


def shapes_of(landmarks: np.ndarray) -> np.ndarray:
    return measure(HeadPoses.of(landmarks).outlines(landmarks))


def resting_shape(shapes: np.ndarray) -> np.ndarray:
    """A mouth's shape when shut, even if it never quite is."""
    opening = shapes[:, 0]
    nearest = np.median(shapes[opening <= np.quantile(opening, _SHUT_SHARE)], axis=0)
    return nearest - max(nearest[0] - SHUT, 0) * changes_with_opening(shapes)


def usual_opening(opening: np.ndarray) -> float:
    """Return the mean of an opening weighted by itself, so that time spent at rest counts for nothing."""
    opening = opening.clip(min=0)
    return float((opening**2).sum() / max(opening.sum(), 1e-9))


def changes_with_opening(shapes: np.ndarray) -> np.ndarray:
    """How each measure of a mouth grows with its opening. One that hardly moves is taken to be usual."""
    moves = shapes - shapes.mean(axis=0)
    covariances = (moves[:, :1] * moves).mean(axis=0) + _LEAST_TELLING_SPREAD**2 * _USUAL_CHANGES
    return covariances / covariances[0]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
