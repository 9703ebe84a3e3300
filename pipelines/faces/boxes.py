"""Upright face boxes like those of S3FD, the detector behind Wav2Lip and LSE, estimated from the mesh."""

from dataclasses import dataclass

import numpy as np

from pipelines.errors import LipsyncError
from pipelines.utils import affine

# Detectors that learnt from the same data as S3FD, WIDER FACE, end their boxes at the chin as the mesh does,
# but begin higher by this share of the mesh's height. Stored datasets and weights depend on it.
FOREHEAD = 0.15
SMALLEST_SIDE = 8

Edges = tuple[float, float, float, float]
"""Left, top, right and bottom, counted from the corner of the first pixel."""


@dataclass(frozen=True)
class BoxOptions:
    """What a user asks of the boxes that crops are cut from."""

    pads: Edges | None = None
    """How far each edge is moved outwards. By default, as the model states."""
    smooth: bool = True
    fixed: Edges | None = None
    """Stands in for the face, which then has no landmarks."""


def face_boxes(landmarks: np.ndarray) -> np.ndarray:
    """The edges in each frame."""
    points = landmarks[..., :2]
    low, high = (ends.astype(float) + 0.5 for ends in (points.min(axis=1), points.max(axis=1)))
    low[:, 1] -= FOREHEAD * (high - low)[:, 1]
    return np.hstack([low, high])


def stretching(boxes: np.ndarray, size: int) -> np.ndarray:
    """For each box, the (2, 3) map from the picture onto the square that it is stretched to."""
    sides = boxes[:, 2:] - boxes[:, :2]
    if sides.min() < SMALLEST_SIDE / 2:
        raise LipsyncError("the pads leave nothing of the face's box")
    return np.stack(
        [
            affine.compose(affine.resizing(*size / side), affine.translation(*-corner))
            for corner, side in zip(boxes[:, :2], sides, strict=True)
        ]
    )
