"""Upright face boxes like those of S3FD, the detector behind Wav2Lip and LSE, estimated from the mesh."""

from dataclasses import dataclass

import numpy as np

from pipelines.errors import LipsyncError
from pipelines.utils import affine

FOREHEAD_FRACTION = 0.15
"""How far a detector's box begins above the mesh, as a fraction of the mesh's height.

Detectors that learnt from the same data as S3FD (WIDER FACE) end their boxes at the chin as the mesh does,
but begin higher. Stored datasets and weights depend on this value.
"""
MIN_BOX_SIDE_PIXELS = 8
"""The shortest side, in pixels, of a box that a user may give."""

Edges = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels counted from the corner of the first pixel."""


@dataclass(frozen=True)
class BoxOptions:
    """A user's choices for the boxes that crops are cut from."""

    pads: Edges | None = None
    """How far each edge is moved outwards. None leaves that to the model."""
    smooth: bool = True
    """Whether the boxes are smoothed over time."""
    fixed: Edges | None = None
    """One box for every frame. An engine that crops by a box then gets no landmarks."""


def face_boxes(landmarks: np.ndarray) -> np.ndarray:
    """Return the (frames, 4) `Edges` of the face with these (frames, 468, 3) landmarks."""
    top_left = landmarks[..., :2].min(axis=1).astype(float) + 0.5
    bottom_right = landmarks[..., :2].max(axis=1).astype(float) + 0.5
    top_left[:, 1] -= FOREHEAD_FRACTION * (bottom_right - top_left)[:, 1]
    return np.hstack([top_left, bottom_right])


def box_transforms(boxes: np.ndarray, size: int) -> np.ndarray:
    """Return the (frames, 2, 3) affine maps that stretch each box onto a square of `size` pixels."""
    sides = boxes[:, 2:] - boxes[:, :2]
    if sides.min() < MIN_BOX_SIDE_PIXELS / 2:
        raise LipsyncError("the pads leave nothing of the face's box")
    return np.stack(
        [
            affine.compose(affine.resizing(*size / side), affine.translation(*-corner))
            for corner, side in zip(boxes[:, :2], sides, strict=True)
        ]
    )
