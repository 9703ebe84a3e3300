"""One video frame, kept as the YUV planes it was decoded to.

Only the regions that are looked at get converted to RGB, and only those painted get converted
back, so everything else reaches the encoder untouched.
"""

from dataclasses import dataclass, replace
from fractions import Fraction

import cv2
import numpy as np

from pipelines.media.colour import Colour, rgb_to_yuv, yuv_to_rgb
from pipelines.utils import affine


@dataclass(frozen=True, eq=False)
class Frame:
    """An upright frame. Its coordinates are those of the screen: square pixels, luma rows."""

    planes: tuple[np.ndarray, ...]
    colour: Colour
    pixel_aspect: Fraction
    time: Fraction
    duration: Fraction
    damaged: bool = False
    """The decoder has met a fault since the last key frame. Only a salvaged video says so."""
    captions: bytes = b""
    """Its share of the closed captions."""

    @property
    def width(self) -> float:
        return self.planes[0].shape[1] * self.pixel_aspect.numerator / self.pixel_aspect.denominator

    @property
    def height(self) -> int:
        return int(self.planes[0].shape[0])

    @property
    def nbytes(self) -> int:
        return sum(plane.nbytes for plane in self.planes)

    def sample(self, to_view: np.ndarray, size: int, sharp: bool = True) -> np.ndarray:
        """The (size, size, 3) RGB view that `to_view` maps the picture onto. Edges repeat."""
        luma, *chroma = self.planes
        from_chroma = self.from_plane(chroma[0], to_view)
        views = [
            _resample(
                luma, self.from_plane(luma, to_view), size, cv2.INTER_CUBIC if sharp else cv2.INTER_LINEAR
            ),
            *(_resample(plane, from_chroma, size, cv2.INTER_LINEAR) for plane in chroma),
        ]
        rgb = cv2.transform(cv2.merge(views), yuv_to_rgb(self.colour, self.height))
        return rgb if rgb.dtype == np.uint8 else rgb.clip(max=255).astype(np.uint8)

    def brightness(self, to_view: np.ndarray, size: int) -> np.ndarray:
        """The luma of the same view, in 8-bit levels above black."""
        luma = _resample(self.planes[0], self.from_plane(self.planes[0], to_view), size, cv2.INTER_CUBIC)
        return luma.astype(np.float32) / 2 ** (self.colour.bits - 8) - (0 if self.colour.full_range else 16)

    def blend(self, rgb: np.ndarray, opacity: np.ndarray, to_view: np.ndarray) -> "Frame":
        """A copy with a view painted back in, where its `opacity` is above zero."""
        yuv = cv2.split(cv2.transform(rgb.astype(np.float32), rgb_to_yuv(self.colour, self.height)))
        left, top, width, height = cv2.boundingRect((opacity > 0).astype(np.uint8))
        box = np.array([[left - 1, top - 1], [left + width, top + height]])
        planes = tuple(plane.copy() for plane in self.planes)
        for plane, paint in zip(planes, yuv, strict=True):
            to_plane = affine.invert(self.from_plane(plane, to_view))
            x0, y0, x1, y1 = bounds(to_plane, box, plane.shape)
            region = plane[y0:y1, x0:x1]
            to_region = affine.compose(affine.translation(-x0, -y0), to_plane)
            size = region.shape[::-1]
            weight = cv2.warpAffine(opacity, to_region, size)
            new = cv2.warpAffine(
                paint, to_region, size, flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE
            )
            region[:] = np.rint(region + weight * (new - region)).clip(0, 2**self.colour.bits - 1)
        return replace(self, planes=planes)

    def mixed(self, other: "Frame", share: float) -> "Frame":
        """So far on the way from this picture to another."""
        pairs = zip(self.planes, other.planes, strict=True)
        return replace(self, planes=tuple(cv2.addWeighted(a, 1 - share, b, share, 0) for a, b in pairs))

    def steps(self, plane: np.ndarray) -> tuple[int, int]:
        """How many pixels a sample of a plane spans, across and down."""
        rows, columns = self.planes[0].shape
        return columns // plane.shape[1], rows // plane.shape[0]

    def from_plane(self, plane: np.ndarray, to_view: np.ndarray) -> np.ndarray:
        rows, columns = plane.shape
        return affine.compose(to_view, affine.resizing(self.width / columns, self.height / rows))


def _resample(plane: np.ndarray, to_view: np.ndarray, size: int, interpolation: int) -> np.ndarray:
    # Warping skips pixels when it shrinks by much, which shimmers; so average blocks first.
    block = min(int(1 / affine.magnification(to_view)), *plane.shape)
    if block > 1:
        x0, y0, x1, y1 = bounds(affine.invert(to_view), np.array([[-3, -3], [size + 3] * 2]), plane.shape)
        # Blocks lie on a grid fixed to the frame, so that they do not move with the view.
        x0, y0 = (min(at // block, end // block - 1) * block for at, end in ((x0, x1), (y0, y1)))
        x0, y0 = max(x0, 0), max(y0, 0)
        columns, rows = max((x1 - x0) // block, 1), max((y1 - y0) // block, 1)
        region = plane[y0 : y0 + rows * block, x0 : x0 + columns * block]
        plane = cv2.resize(region, (columns, rows), interpolation=cv2.INTER_AREA)
        from_blocks = affine.compose(affine.translation(x0, y0), affine.resizing(block, block))
        to_view = affine.compose(to_view, from_blocks)
    return cv2.warpAffine(plane, to_view, (size, size), flags=interpolation, borderMode=cv2.BORDER_REPLICATE)


def bounds(to_plane: np.ndarray, box: np.ndarray, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    """The part of a plane under a box, given by two corners, as left, top, right and bottom; never empty."""
    (left, top), (right, bottom) = box
    corners = affine.apply(to_plane, np.array([[x, y] for x in (left, right) for y in (top, bottom)]))
    limit = np.array(shape[::-1])
    low = np.floor(corners.min(axis=0)).clip(0, limit - 1)
    high = np.ceil(corners.max(axis=0) + 1).clip(low + 1, limit)
    return int(low[0]), int(low[1]), int(high[0]), int(high[1])
