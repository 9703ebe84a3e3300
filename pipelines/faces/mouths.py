"""Describing a mouth apart from the pose of its head.

The head's axes have their origin under the nose, and run across the face, down it and into it, in head sizes.
Two descriptions of a mouth are used throughout the project:

- An outline is (5, 11, 3): five curves of eleven points, each from left to right. From the top down they are
  `TOP`, `UPPER_EDGE`, `LOWER_EDGE`, `BOTTOM` and `JAW`, so `outline[:JAW]` is the lips. The aperture is the
  gap between the two edges.
- A shape is four measurements of an outline: `OPENING`, `WIDTH`, `DROP` and `FULLNESS`.
"""

from dataclasses import dataclass

import numpy as np

from pipelines.faces import landmarks as mesh

OUTLINE = np.array(
    [
        [61, 185, 40, 39, 37, 0, 267, 269, 270, 409, 291],
        [78, 191, 80, 81, 82, 13, 312, 311, 310, 415, 308],
        [78, 95, 88, 178, 87, 14, 317, 402, 318, 324, 308],
        [61, 146, 91, 181, 84, 17, 314, 405, 321, 375, 291],
        [172, 136, 150, 149, 148, 152, 377, 378, 379, 365, 397],
    ]
)
"""The landmark at each point of an outline."""
TOP, UPPER_EDGE, LOWER_EDGE, BOTTOM, JAW = range(5)
"""The top of the upper lip, the two edges of the aperture, the bottom of the lower lip, and the jaw."""
MIDDLE = slice(4, 7)
"""The three points in the middle of a curve."""
OPENING, WIDTH, DROP, FULLNESS = range(4)
"""The gap between the lips, the mouth's width, the chin's distance under the nose and the lips' thickness."""

EXPRESSION_SECONDS = 0.6
"""The width of the Gaussian that averages speech out of a mouth's movements, and leaves its expression."""
CORNER_DROP_RATIO = 0.2
"""How far the corners of a mouth sink, as a fraction of how far it opens."""
SHUT_OPENING = 0.015
"""The opening that the mesh reports for lips that touch."""

_ORIGIN_LANDMARKS = [2, 97, 326, 98, 327]
_REST_QUANTILE = 0.2
_PRIOR_SLOPES = np.array([1, -0.15, 0.8, 0.3])  # of each measurement against the opening, in a typical mouth
_PRIOR_OPENING_STD = 0.02  # a mouth whose opening varies this much counts as much as the prior


@dataclass(frozen=True, eq=False)
class HeadPoses:
    """Where a head's axes lie in each frame, in pixels."""

    origins: np.ndarray
    """(frames, 3)."""
    axes: np.ndarray
    """(frames, 3, 3), with a row for each axis that is one head size long."""

    @classmethod
    def from_landmarks(cls, landmarks: np.ndarray) -> "HeadPoses":
        """Measure the pose in each frame of (frames, 468, 3) landmarks, without smoothing."""
        origins = landmarks[:, _ORIGIN_LANDMARKS].mean(axis=1)
        across = mesh.unit_vectors(mesh.head_directions(landmarks)[:, :3])
        inward = mesh.unit_vectors(np.cross(across, origins - landmarks[:, mesh.FOREHEAD].mean(axis=1)))
        axes = np.stack([across, np.cross(inward, across), inward], axis=1)
        return cls(origins, axes * mesh.head_size(landmarks)[:, None, None])

    def outlines(self, landmarks: np.ndarray) -> np.ndarray:
        """Return the (frames, 5, 11, 3) outlines of lips and jaw, in the head's axes."""
        return (landmarks[:, OUTLINE] - self.origins[:, None, None]) @ np.linalg.inv(self.axes)[:, None]


def measure_outlines(outlines: np.ndarray) -> np.ndarray:
    """Return the (..., 4) shapes of (..., 5, 11, 3) outlines."""
    top, upper, lower, bottom, jaw = outlines[..., MIDDLE, 1].mean(axis=-1).T
    outer, inner = (outlines[..., : UPPER_EDGE + 1, -1, 0] - outlines[..., : UPPER_EDGE + 1, 0, 0]).T
    return np.array([lower - upper, (outer + inner) / 2, jaw, (upper - top) + (bottom - lower)]).T.copy()


def mouth_shapes(landmarks: np.ndarray) -> np.ndarray:
    """Return the (frames, 4) shapes of the mouth in (frames, 468, 3) landmarks."""
    return measure_outlines(HeadPoses.from_landmarks(landmarks).outlines(landmarks))


def resting_shape(shapes: np.ndarray) -> np.ndarray:
    """Estimate a mouth's shape when shut from its (frames, 4) shapes, even if it never quite shuts."""
    opening = shapes[:, OPENING]
    most_closed = np.median(shapes[opening <= np.quantile(opening, _REST_QUANTILE)], axis=0)
    return most_closed - max(most_closed[OPENING] - SHUT_OPENING, 0) * slopes_against_opening(shapes)


def usual_opening(opening: np.ndarray) -> float:
    """Return the mean of an opening weighted by itself, so that time spent at rest counts for nothing."""
    opening = opening.clip(min=0)
    return float((opening**2).sum() / max(opening.sum(), 1e-9))


def slopes_against_opening(shapes: np.ndarray) -> np.ndarray:
    """Regress each measurement of (frames, 4) shapes on the opening, and return the four slopes.

    A prior gives typical slopes to a mouth that hardly moves.
    """
    centred = shapes - shapes.mean(axis=0)
    covariances = (centred[:, :1] * centred).mean(axis=0) + _PRIOR_OPENING_STD**2 * _PRIOR_SLOPES
    return covariances / covariances[OPENING]
