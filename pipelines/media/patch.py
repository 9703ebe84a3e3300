"""A rectangle of a frame as RGB, at the frame's own resolution, for an engine to render on.

`Frame.sample` resamples a region, which blurs it. A patch keeps the frame's own pixels, along with the map
from them to a view (see `media.frame`), so that whatever is not rendered on goes back unchanged.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pipelines.media.colour import LUMA_WEIGHTS, rgb_to_yuv, yuv_to_rgb
from pipelines.media.frame import Frame, pixel_bounds
from pipelines.utils import affine


@dataclass(frozen=True, eq=False)
class Patch:
    """Some pixels of a frame, and where they lie in a view. A box is (2, 2): two corners in that view."""

    rgb: np.ndarray
    """(rows, columns, 3) float32 in 0..255, neither rounded nor clipped, so converting back loses nothing."""
    to_view: np.ndarray
    """The (2, 3) affine map from its pixels to the view that it was cut with."""
    corner: tuple[int, int]
    """The x and y of its top left pixel, in the frame or the patch that it was cut from."""

    @classmethod
    def cut(cls, frame: Frame, to_view: np.ndarray, box: np.ndarray) -> "Patch":
        """Copy the pixels under a box, as far as the frame has them, in whole chroma samples."""
        luma, *chroma = frame.planes
        luma_to_view = frame.plane_to_view(luma, to_view)
        x_step, y_step = frame.subsampling(chroma[0])
        chroma_to_view = affine.compose(luma_to_view, affine.resizing(x_step, y_step))
        x0, y0, x1, y1 = pixel_bounds(affine.invert(chroma_to_view), box, chroma[0].shape)
        size = (x1 - x0) * x_step, (y1 - y0) * y_step
        yuv = cv2.merge(
            [luma[y0 * y_step : y1 * y_step, x0 * x_step : x1 * x_step]]
            + [cv2.resize(plane[y0:y1, x0:x1], size) for plane in chroma]
        )
        rgb = cv2.transform(yuv.astype(np.float32), yuv_to_rgb(frame.colour, frame.height))
        corner = x0 * x_step, y0 * y_step
        return cls(rgb, affine.compose(luma_to_view, affine.translation(*corner)), corner)

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height in pixels."""
        return self.rgb.shape[1], self.rgb.shape[0]

    @property
    def pixels_per_unit(self) -> float:
        """How many of its pixels one unit of the view spans."""
        return 1 / affine.magnification(self.to_view)

    def with_rgb(self, rgb: np.ndarray) -> "Patch":
        """Return a patch in the same place with other pixels."""
        return replace(self, rgb=rgb)

    def sub_patch(self, box: np.ndarray) -> "Patch":
        """Return the pixels under a box. They share memory with this patch, so changing them changes it."""
        x0, y0, x1, y1 = pixel_bounds(affine.invert(self.to_view), box, self.rgb.shape[:2])
        to_view = affine.compose(self.to_view, affine.translation(x0, y0))
        return Patch(self.rgb[y0:y1, x0:x1], to_view, (x0, y0))

    def warp_onto(
        self, onto: "Patch", displacements: np.ndarray, image: np.ndarray | None = None
    ) -> np.ndarray:
        """Sample this patch at each pixel of `onto`, and return float32 of that size.

        `displacements` is (rows, columns, 2): for each pixel of `onto`, the offset in the view at which it is
        sampled. If an `image` of this patch's size is given, that is sampled instead of its RGB.
        """
        from_view = affine.invert(self.to_view)
        (xx, xy, x_shift), (yx, yy, y_shift) = affine.compose(from_view, onto.to_view).astype(np.float32)
        columns, rows = (np.arange(count, dtype=np.float32) for count in onto.size)
        map_x, map_y = cv2.split(cv2.transform(displacements, from_view[:, :2]))
        map_x += xx * columns + x_shift
        map_x += xy * rows[:, None]
        map_y += yx * columns + y_shift
        map_y += yy * rows[:, None]
        pixels = (self.rgb if image is None else image).astype(np.float32, copy=False)
        return cv2.remap(pixels, map_x, map_y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    def frame_to_patch(self, to_view: np.ndarray) -> np.ndarray:
        """Return the affine map from the frame to this patch's pixels, given the map that it was cut with."""
        return affine.compose(affine.invert(self.to_view), to_view)

    def colours_at(self, points: np.ndarray) -> np.ndarray:
        """Return the (rows, columns, 3) float32 RGB at (rows, columns, 2) points of the view."""
        map_x, map_y = cv2.split(affine.apply(affine.invert(self.to_view), points).astype(np.float32))
        rgb = self.rgb.astype(np.float32, copy=False)
        return cv2.remap(rgb, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def brightness_at(self, points: np.ndarray) -> np.ndarray:
        """Return the (rows, columns) brightness in 0..255 at (rows, columns, 2) points of the view."""
        return self.colours_at(points) @ LUMA_WEIGHTS

    def blend_in(self, rgb: np.ndarray, opacity: np.ndarray) -> None:
        """Blend an image or one colour into this patch in place. `opacity` is (rows, columns) in 0..1."""
        opacity = opacity.astype(np.float32, copy=False)
        self.rgb[:] += cv2.merge([opacity] * 3) * (rgb - self.rgb)

    def paste_into(self, frame: Frame, rgb: np.ndarray) -> Frame:
        """Return a copy of the frame that this patch was cut from, with `rgb` in the patch's place."""
        # Only the difference is converted, so that unchanged pixels stay exactly as they were.
        changes = cv2.split(cv2.transform(rgb - self.rgb, rgb_to_yuv(frame.colour, frame.height)[:, :3]))
        planes = tuple(plane.copy() for plane in frame.planes)
        for plane, change in zip(planes, changes, strict=True):
            (x, y), (width, height) = np.array([self.corner, self.size]) // frame.subsampling(plane)
            region = plane[y : y + height, x : x + width]
            samples = cv2.resize(change, (width, height), interpolation=cv2.INTER_AREA)
            samples += region
            region[:] = np.rint(samples.clip(0, frame.colour.max_sample, out=samples), out=samples)
        return replace(frame, planes=planes)
