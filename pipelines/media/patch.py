"""A rectangle of a picture at its own resolution, as RGB, for painting on."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pipelines.media.colour import LUMA, rgb_to_yuv, yuv_to_rgb
from pipelines.media.frame import Frame, bounds
from pipelines.utils import affine


@dataclass(frozen=True, eq=False)
class Patch:
    rgb: np.ndarray
    """From 0 to 255, but neither rounded nor clipped: converting back loses nothing."""
    to_view: np.ndarray
    """From its pixels to whatever coordinates it was cut in."""
    corner: tuple[int, int]
    """Where it lies in what it was cut from."""

    @classmethod
    def cut(cls, picture: Frame, to_view: np.ndarray, box: np.ndarray) -> "Patch":
        """The pixels under a box of a view, as far as the picture has them."""
        luma, *chroma = picture.planes
        to_view = picture.from_plane(luma, to_view)
        across, down = picture.steps(chroma[0])
        from_chroma = affine.compose(to_view, affine.resizing(across, down))
        x0, y0, x1, y1 = bounds(affine.invert(from_chroma), box, chroma[0].shape)
        size = (x1 - x0) * across, (y1 - y0) * down
        yuv = cv2.merge(
            [luma[y0 * down : y1 * down, x0 * across : x1 * across]]
            + [cv2.resize(plane[y0:y1, x0:x1], size) for plane in chroma]
        )
        rgb = cv2.transform(yuv.astype(np.float32), yuv_to_rgb(picture.colour, picture.height))
        corner = x0 * across, y0 * down
        return cls(rgb, affine.compose(to_view, affine.translation(*corner)), corner)

    @property
    def size(self) -> tuple[int, int]:
        return self.rgb.shape[1], self.rgb.shape[0]

    @property
    def pixels_per_unit(self) -> float:
        return 1 / affine.magnification(self.to_view)

    def holding(self, rgb: np.ndarray) -> "Patch":
        return replace(self, rgb=rgb)

    def part(self, box: np.ndarray) -> "Patch":
        """The pixels under a box of the view. Painting on them paints on this patch."""
        x0, y0, x1, y1 = bounds(affine.invert(self.to_view), box, self.rgb.shape[:2])
        to_view = affine.compose(self.to_view, affine.translation(x0, y0))
        return Patch(self.rgb[y0:y1, x0:x1], to_view, (x0, y0))

    def warped(self, onto: "Patch", displacements: np.ndarray, image: np.ndarray | None = None) -> np.ndarray:
        """Sample this patch at the pixels of another, each of which looks so far off in the view.

        With an `image` of this patch's size, that is sampled in place of its RGB.
        """
        from_view = affine.invert(self.to_view)
        (a, b, x), (c, d, y) = affine.compose(from_view, onto.to_view).astype(np.float32)
        columns, rows = (np.arange(count, dtype=np.float32) for count in onto.size)
        across, down = cv2.split(cv2.transform(displacements, from_view[:, :2]))
        across += a * columns + x
        across += b * rows[:, None]
        down += c * columns + y
        down += d * rows[:, None]
        pixels = (self.rgb if image is None else image).astype(np.float32, copy=False)
        return cv2.remap(pixels, across, down, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    def from_picture(self, to_view: np.ndarray) -> np.ndarray:
        """Return the map from the picture onto its pixels, given the map that it was cut with."""
        return affine.compose(affine.invert(self.to_view), to_view)

    def colours_at(self, points: np.ndarray) -> np.ndarray:
        """Sample the RGB at (rows, columns, 2) points of the view."""
        across, down = cv2.split(affine.apply(affine.invert(self.to_view), points).astype(np.float32))
        rgb = self.rgb.astype(np.float32, copy=False)
        return cv2.remap(rgb, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def brightness_at(self, points: np.ndarray) -> np.ndarray:
        return self.colours_at(points) @ LUMA

    def paint(self, rgb: np.ndarray, opacity: np.ndarray) -> None:
        opacity = opacity.astype(np.float32, copy=False)
        self.rgb[:] += cv2.merge([opacity] * 3) * (rgb - self.rgb)

    def pasted(self, picture: Frame, rgb: np.ndarray) -> Frame:
        """A copy of the picture that this was cut from, in which it has become `rgb`."""
        # Only the change is converted, so that pixels that were not painted stay as they were.
        changes = cv2.split(cv2.transform(rgb - self.rgb, rgb_to_yuv(picture.colour, picture.height)[:, :3]))
        planes = tuple(plane.copy() for plane in picture.planes)
        for plane, change in zip(planes, changes, strict=True):
            (x, y), (width, height) = np.array([self.corner, self.size]) // picture.steps(plane)
            region = plane[y : y + height, x : x + width]
            change = cv2.resize(change, (width, height), interpolation=cv2.INTER_AREA)
            change += region
            region[:] = np.rint(change.clip(0, 2**picture.colour.bits - 1, out=change), out=change)
        return replace(picture, planes=planes)
