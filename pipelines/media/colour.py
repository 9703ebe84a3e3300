"""A video's colour tags, and the conversion between RGB and its stored YUV samples."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

# The matrix codes of ITU-T H.273.
BT709 = 1
UNSPECIFIED = 2
BT601 = 6
YCBCR_MATRICES = {1, 2, 3, 4, 5, 6, 7, 9}
"""The matrix codes that mean plain YCbCr, which is all that can be converted to RGB and back here."""
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
"""The weights that turn RGB into brightness."""
# The shares of red and blue in luma, by matrix code. The other codes in use mean BT.601.
_RED_AND_BLUE_WEIGHTS = {BT709: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}


@dataclass(frozen=True)
class Colour:
    """Colour tags as ITU-T H.273 codes, with the range and the bit depth of the samples."""

    matrix: int = UNSPECIFIED
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED
    full_range: bool = False
    bits: int = 8

    @property
    def black(self) -> tuple[int, int, int]:
        """The Y, U and V of black, in 8-bit levels."""
        return 0 if self.full_range else 16, 128, 128

    @property
    def depth_scale(self) -> int:
        """The factor from 8-bit levels to stored samples."""
        return 1 << (self.bits - 8)

    @property
    def max_sample(self) -> int:
        """The largest value that this bit depth can store."""
        return (1 << self.bits) - 1

    def with_explicit_matrix(self, height: int) -> "Colour":
        """Return these tags with a missing matrix filled in as players guess it: BT.709 for HD, or BT.601.

        Do this before changing a video's height, or players would guess differently afterwards.
        """
        guess = BT709 if height >= 720 else BT601
        return replace(self, matrix=guess) if self.matrix == UNSPECIFIED else self


@cache
def rgb_to_yuv(colour: Colour, height: int) -> np.ndarray:
    """Return the (3, 4) affine map from RGB in 0..255 to the stored samples of a video of this height."""
    red, blue = _RED_AND_BLUE_WEIGHTS.get(colour.with_explicit_matrix(height).matrix, (0.299, 0.114))
    luma = np.array([red, 1 - red - blue, blue])
    rows = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    spans = (
        np.full(3, colour.max_sample) if colour.full_range else np.array([219, 224, 224]) * colour.depth_scale
    )
    return np.column_stack([rows * spans[:, None] / 255, np.array(colour.black) * colour.depth_scale])


@cache
def yuv_to_rgb(colour: Colour, height: int) -> np.ndarray:
    """Return the inverse of `rgb_to_yuv`, also (3, 4)."""
    return np.linalg.inv(np.vstack([rgb_to_yuv(colour, height), [0, 0, 0, 1]]))[:3]
