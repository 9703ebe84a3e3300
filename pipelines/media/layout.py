"""The layout that all of a video's frames share, and the conversion of decoded frames to it.

A decoder gives frames in any pixel format, perhaps rotated, transparent or of changing size. The rest of
lipsync sees only upright planar YUV of one size. `FrameLayout.planes` does that conversion, in this order:
flatten transparency and ICC profiles, convert to YUV, add black bars, turn upright, and cut the viewport.
"""

import io
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image, ImageCms

from pipelines.media.colour import BT601, Colour
from pipelines.media.filters import side_data

_MIN_FILL_WITHOUT_BARS = 0.99  # sizes such as 854 x 480 are rounded, and need no bars
_BIT_DEPTHS = (8, 10, 12, 16)
_BOTTOM_FIELD_FIRST = (3, 5)  # among FFmpeg's field orders


@dataclass(frozen=True)
class Orientation:
    """What a player does to stored pixels: it may swap rows with columns, and then mirror either."""

    transposed: bool = False
    x_step: int = 1
    """-1 mirrors left and right."""
    y_step: int = 1
    """-1 mirrors top and bottom."""

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> "Orientation":
        """Read a frame's display matrix, to the nearest quarter turn."""
        matrix = side_data(frame, "DISPLAYMATRIX")
        if not matrix:
            return cls()
        a, b, _, c, d, *_ = matrix
        transposed = abs(b) > abs(a)
        x_factor, y_factor = (c, b) if transposed else (a, d)
        return cls(transposed, -1 if x_factor < 0 else 1, -1 if y_factor < 0 else 1)

    def make_upright(self, plane: np.ndarray) -> np.ndarray:
        """Return a stored plane as a player shows it."""
        if self == Orientation():
            return plane
        return (plane.T if self.transposed else plane)[:: self.y_step, :: self.x_step].copy()


@dataclass(frozen=True)
class Viewport:
    """A rectangle to keep of each frame, in the pixels of an upright frame that is `shrink` times smaller."""

    left: int
    top: int
    width: int
    height: int
    shrink: int

    def crop(self, planes: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        """Return the Y, U and V planes of an upright frame, cropped and shrunk."""
        rows, columns = planes[0].shape
        x0, y0, x1, y1 = (
            np.array([self.left, self.top, self.left + self.width, self.top + self.height]) * self.shrink
        )

        def crop_plane(plane: np.ndarray) -> np.ndarray:
            size = self.width * plane.shape[1] // columns, self.height * plane.shape[0] // rows
            # An edge may run through the middle of a chroma sample.
            full_size = cv2.resize(plane, (columns, rows), interpolation=cv2.INTER_NEAREST)
            return cv2.resize(full_size[y0:y1, x0:x1], size, interpolation=cv2.INTER_AREA)

        return tuple(map(crop_plane, planes))


class FrameSize(NamedTuple):
    """The size of a frame as it is stored, before any rotation."""

    width: int
    height: int
    pixel_aspect: Fraction


@dataclass(frozen=True)
class FrameLayout:
    """The size, format and tags of a video's frames. Frames of another size are fitted in with black bars."""

    stored_size: tuple[int, int]
    """The width and the height before any rotation."""
    orientation: Orientation
    pixel_aspect: Fraction
    """The width of a pixel divided by its height, in the upright frame."""
    subsampling: str
    """`420`, `422` or `444`. See `chroma` for what the frames really have."""
    colour: Colour
    transparent: bool
    profile: bytes | None
    """The ICC profile of a photograph that must be converted to sRGB."""
    first_field: str | None
    """`tff` or `bff` (top or bottom field first) if the video is interlaced."""
    mastering_display: tuple[int, ...]
    """This and `light_level` are HDR10's static metadata, as FFmpeg lays it out. They may be empty."""
    light_level: tuple[int, ...]
    viewport: Viewport | None = None
    sizes: tuple[FrameSize, ...] = ()
    """Every size of a video that is known to change its size."""

    @classmethod
    def from_first_frame(
        cls, frame: av.VideoFrame, stream: av.VideoStream, still: bool, profile: bytes | None
    ) -> "FrameLayout":
        """Choose the layout that is closest to how a stream, or a `still` image, is stored."""
        orientation = Orientation.from_frame(frame)
        stored_bits = min(frame.format.components[0].bits, 10 if still else _BIT_DEPTHS[-1])
        is_rgb = frame.format.is_rgb or frame.format.has_palette or bool(profile)
        colour = Colour(
            BT601 if is_rgb or not frame.colorspace else frame.colorspace,
            frame.color_primaries,
            frame.color_trc,
            full_range=not is_rgb and frame.color_range == ColorRange.JPEG,
            bits=next(bits for bits in _BIT_DEPTHS if bits >= stored_bits),
        )
        aspect = stream.sample_aspect_ratio or Fraction(1)
        bottom_first = stream.codec_context.field_order in _BOTTOM_FIELD_FIRST or stream.name == "dvvideo"
        first_field = "bff" if bottom_first else "tff"
        return cls(
            stored_size=(frame.width, frame.height),
            orientation=orientation,
            pixel_aspect=1 / aspect if orientation.transposed else aspect,
            subsampling=_choose_subsampling(frame.format, still, orientation.transposed),
            colour=colour,
            transparent=is_transparent(frame),
            profile=profile,
            first_field=first_field if frame.interlaced_frame and orientation == Orientation() else None,
            mastering_display=side_data(frame, "MASTERING_DISPLAY_METADATA"),
            light_level=side_data(frame, "CONTENT_LIGHT_LEVEL"),
        )

    @property
    def chroma(self) -> str:
        """The chroma subsampling of the frames. Codecs hold an odd width or height only in 4:4:4."""
        return "444" if any(side % 2 for side in self.size) else self.subsampling

    @property
    def format(self) -> str:
        """FFmpeg's name for the pixel format of the frames."""
        return planar_format(self.chroma, self.colour.bits)

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height of the luma plane, after rotation and cropping."""
        if self.viewport:
            return self.viewport.width, self.viewport.height
        return self.stored_size[::-1] if self.orientation.transposed else self.stored_size

    @property
    def frame_bytes(self) -> int:
        """The memory that one frame takes."""
        return math.prod(self.size) * av.VideoFormat(self.format).padded_bits_per_pixel // 8

    def with_sizes(self, sizes: list[FrameSize]) -> "FrameLayout":
        """Return the layout for a video that changes between these sizes. It has the largest of them."""
        width, height, aspect = max(sizes, key=lambda size: size.width * size.height)
        aspect = 1 / aspect if self.orientation.transposed else aspect
        return replace(self, stored_size=(width, height), pixel_aspect=aspect, sizes=tuple(sizes))

    def rotated_clockwise(self) -> "FrameLayout":
        """Return the layout that turns each frame by a further 90 degrees."""
        old = self.orientation
        return replace(
            self,
            colour=self.colour.with_explicit_matrix(self.size[1]),
            orientation=Orientation(not old.transposed, -old.y_step, old.x_step),
            pixel_aspect=1 / self.pixel_aspect,
            subsampling="444" if self.subsampling == "422" else self.subsampling,
            first_field=None,
        )

    def with_viewport(self, viewport: Viewport) -> "FrameLayout":
        """Return the layout that keeps only this viewport of each frame."""
        keeps_fields = viewport.shrink == 1 and viewport.top % 2 == 0
        return replace(
            self,
            colour=self.colour.with_explicit_matrix(self.size[1]),
            viewport=viewport,
            first_field=self.first_field if keeps_fields else None,
        )

    def planes(self, frame: av.VideoFrame) -> tuple[np.ndarray, ...]:
        """Convert a decoded frame to this layout, and return its Y, U and V planes."""
        if self.transparent or self.profile:
            frame = _to_opaque_srgb(frame, self.profile)
        size = self._fitted_size(frame)
        if (frame.format.name, (frame.width, frame.height)) != (self.format, size):
            frame = frame.reformat(
                *size,
                self.format,
                dst_colorspace=Colorspace.ITU601 if self.colour.matrix == BT601 else None,
                src_color_range=frame.color_range,
                dst_color_range=color_range(self.colour.full_range),
            )
        stored = plane_arrays(frame) if size == self.stored_size else self._add_bars(frame)
        planes = tuple(map(self.orientation.make_upright, stored))
        return self.viewport.crop(planes) if self.viewport else planes

    def _fitted_size(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Return the largest size within `stored_size` at which a frame keeps its shape."""
        width, height = self.stored_size
        if (frame.width, frame.height) == (width, height):
            return width, height
        aspects = {(size.width, size.height): size.pixel_aspect for size in self.sizes}
        relative_aspect = aspects.get((frame.width, frame.height), 1) / aspects.get((width, height), 1)
        shape = float(frame.width * relative_aspect / frame.height)
        fitted_width, fitted_height = min(width, height * shape), min(height, width / shape)
        if min(fitted_width / width, fitted_height / height) > _MIN_FILL_WITHOUT_BARS:
            return width, height
        # Each of the two bars must be a whole number of chroma samples, so together they are a multiple of 4.
        return (
            width - 4 * int((width - fitted_width) / 4 + 0.5),
            height - 4 * int((height - fitted_height) / 4 + 0.5),
        )

    def _add_bars(self, frame: av.VideoFrame) -> list[np.ndarray]:
        planes = []
        for plane, black in zip(plane_arrays(frame), self.colour.black, strict=True):
            rows, columns = plane.shape
            x_bar = (self.stored_size[0] - frame.width) * columns // frame.width // 2
            y_bar = (self.stored_size[1] - frame.height) * rows // frame.height // 2
            bars = (y_bar, y_bar), (x_bar, x_bar)
            planes.append(np.pad(plane, bars, constant_values=black * self.colour.depth_scale))
        return planes


def planar_format(chroma: str, bits: int) -> str:
    """Return FFmpeg's name for a planar YUV format, such as `yuv420p10le`."""
    return f"yuv{chroma}p{bits}le" if bits > 8 else f"yuv{chroma}p"


def color_range(full: bool) -> ColorRange:
    """Return FFmpeg's tag for the full or the limited range of samples."""
    return ColorRange.JPEG if full else ColorRange.MPEG


def set_colour_tags(frame_or_codec: Any, colour: Colour, full_range: bool) -> None:
    """Put colour tags on a PyAV frame or encoder."""
    frame_or_codec.colorspace, frame_or_codec.color_primaries = colour.matrix, colour.primaries
    frame_or_codec.color_trc, frame_or_codec.color_range = colour.transfer, color_range(full_range)


def plane_arrays(frame: av.VideoFrame) -> list[np.ndarray]:
    """Return (rows, columns) arrays that share a planar frame's memory, without the padding of each row."""
    dtype = np.uint16 if frame.format.components[0].bits > 8 else np.uint8
    return [
        np.frombuffer(cast(bytes, plane), dtype).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]


def has_alpha(format: av.VideoFormat) -> bool:
    """Return whether a pixel format is able to hold transparency."""
    return format.has_palette or any(component.is_alpha for component in format.components)


def is_transparent(frame: av.VideoFrame) -> bool:
    """Return whether any pixel of a frame is noticeably transparent."""
    return has_alpha(frame.format) and bool(frame.to_ndarray(format="rgba")[..., 3].min() < 250)


def read_icc_profile(path: Path) -> bytes | None:
    """Return an image's ICC profile, unless it is sRGB or missing. Phones save Display P3."""
    with suppress(OSError, ImageCms.PyCMSError, Image.DecompressionBombError), Image.open(path) as image:
        profile = image.info.get("icc_profile")
        if profile and image.mode in ("RGB", "RGBA"):
            return None if "sRGB" in ImageCms.getProfileDescription(io.BytesIO(profile)) else profile
    return None


def _to_opaque_srgb(frame: av.VideoFrame, profile: bytes | None) -> av.VideoFrame:
    """Make a frame look as it does in an image viewer: in sRGB, and on white.

    Alpha cannot simply be dropped, because transparent pixels often still hold what was cut away.
    """
    image = Image.fromarray(frame.to_ndarray(format="rgba"))
    if profile:
        ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), inPlace=True)
    return av.VideoFrame.from_image(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))


def _choose_subsampling(source: av.VideoFormat, still: bool, transposed: bool) -> str:
    is_grey = len(source.components) < 3 and not source.has_palette
    if still or is_grey or source.chroma_height(2) < 2:  # a photograph becomes a video that plays anywhere
        return "420"
    return "422" if source.chroma_width(2) < 2 and not transposed else "444"
