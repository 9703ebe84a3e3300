"""How a video's stored samples stand for colours."""

from dataclasses import dataclass
from functools import cache

import numpy as np

BT709, UNSPECIFIED, BT601 = 1, 2, 6
PAINTABLE_MATRICES = {1, 2, 3, 4, 5, 6, 7, 9}
"""Those that are plain YCbCr."""
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
"""Weights for the brightness of RGB."""
# Red and blue weights of luma, by ITU-T H.273 matrix code. The other codes in use mean BT.601.
_LUMA_WEIGHTS = {BT709: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}


@dataclass(frozen=True)
class Colour:
    """Colour tags as ITU-T H.273 codes, with the range and depth of the samples."""

    matrix: int = UNSPECIFIED
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED
    full_range: bool = False
    bits: int = 8


def shown_matrix(colour: Colour, height: int) -> int:
    """Players take untagged HD for BT.709, and anything smaller for BT.601."""
    if colour.matrix != UNSPECIFIED:
        return colour.matrix
    return BT709 if height >= 720 else BT601


@cache
def rgb_to_yuv(colour: Colour, height: int) -> np.ndarray:
    """The 3 x 4 affine map from RGB in 0..255 to stored samples."""
    red, blue = _LUMA_WEIGHTS.get(shown_matrix(colour, height), (0.299, 0.114))
    luma = np.array([red, 1 - red - blue, blue])
    rows = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    step = 2 ** (colour.bits - 8)
    spans = np.full(3, 2**colour.bits - 1) if colour.full_range else np.array([219, 224, 224]) * step
    offsets = np.array([0 if colour.full_range else 16, 128, 128]) * step
    return np.column_stack([rows * spans[:, None] / 255, offsets])


@cache
def yuv_to_rgb(colour: Colour, height: int) -> np.ndarray:
    return np.linalg.inv(np.vstack([rgb_to_yuv(colour, height), [0, 0, 0, 1]]))[:3]
