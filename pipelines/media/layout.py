"""The form that a video's frames share: upright planar YUV, and the tags that say how to show it."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, cast

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from pipelines.media.colour import BT601, Colour, shown_matrix
from pipelines.media.filters import side_data
from pipelines.media.stills import as_viewed
from pipelines.media.window import Viewport

_SAME_SHAPE = 0.99  # sizes such as 854 x 480 are rounded, and need no bars
_DEPTHS = (8, 10, 12, 16)
_BOTTOM_FIELD_FIRST = (3, 5)  # among FFmpeg's field orders


@dataclass(frozen=True)
class Orientation:
    """What a player does to stored pixels: it may swap rows for columns, and then mirror either."""

    transposed: bool = False
    across: int = 1
    down: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        if not (matrix := side_data(frame, "DISPLAYMATRIX")):
            return cls()
        a, b, _, c, d, *_ = matrix
        transposed = abs(b) > abs(a)
        return cls(transposed, *(-1 if step < 0 else 1 for step in ((c, b) if transposed else (a, d))))

    def upright(self, plane: np.ndarray) -> np.ndarray:
        if self == Orientation():
            return plane
        return (plane.T if self.transposed else plane)[:: self.down, :: self.across].copy()


class FrameSize(NamedTuple):
    """As stored, before any turn."""

    width: int
    height: int
    pixel_aspect: Fraction


@dataclass(frozen=True)
class Layout:
    """Taken from the first frame. Frames of another size are fitted into this one, with black bars."""

    stored_size: tuple[int, int]
    orientation: Orientation
    pixel_aspect: Fraction
    """Of the upright picture."""
    subsampling: str
    """420, 422 or 444: its `chroma`, unless a side is odd."""
    colour: Colour
    transparent: bool
    profile: bytes | None
    """The ICC profile that a photograph is converted from."""
    first_field: str | None
    """`tff` or `bff`, if it is interlaced."""
    mastering_display: tuple[int, ...]
    light_level: tuple[int, ...]
    """HDR's static metadata, as FFmpeg lays it out."""
    window: Viewport | None = None
    sizes: tuple[FrameSize, ...] = ()
    """All those of a video that is known to change its size."""

    @classmethod
    def of(cls, frame: av.VideoFrame, stream: av.VideoStream, still: bool, profile: bytes | None) -> "Layout":
        source, orientation = frame.format, Orientation.of(frame)
        stored_bits = min(source.components[0].bits, 10 if still else _DEPTHS[-1])
        rgb = source.is_rgb or source.has_palette or bool(profile)
        colour = Colour(
            BT601 if rgb or not frame.colorspace else frame.colorspace,
            frame.color_primaries,
            frame.color_trc,
            full_range=not rgb and frame.color_range == ColorRange.JPEG,
            bits=next(bits for bits in _DEPTHS if bits >= stored_bits),
        )
        aspect = stream.sample_aspect_ratio or Fraction(1)
        bottom_first = stream.codec_context.field_order in _BOTTOM_FIELD_FIRST or stream.name == "dvvideo"
        first_field = "bff" if bottom_first else "tff"
        return cls(
            (frame.width, frame.height),
            orientation,
            1 / aspect if orientation.transposed else aspect,
            _subsampling(frame, still, orientation.transposed),
            colour,
            is_transparent(frame),
            profile,
            first_field if frame.interlaced_frame and orientation == Orientation() else None,
            side_data(frame, "MASTERING_DISPLAY_METADATA"),
            side_data(frame, "CONTENT_LIGHT_LEVEL"),
        )

    @property
    def chroma(self) -> str:
        """Codecs hold odd sizes only with full-size colour planes."""
        return "444" if any(side % 2 for side in self.size) else self.subsampling

    @property
    def format(self) -> str:
        return planar_format(self.chroma, self.colour.bits)

    @property
    def size(self) -> tuple[int, int]:
        """Of its pictures."""
        if self.window:
            return self.window.width, self.window.height
        return self.stored_size[::-1] if self.orientation.transposed else self.stored_size

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.size) * av.VideoFormat(self.format).padded_bits_per_pixel // 8

    def holding(self, sizes: list[FrameSize]) -> "Layout":
        """Return the layout of the largest of these sizes."""
        width, height, aspect = max(sizes, key=lambda size: size.width * size.height)
        aspect = 1 / aspect if self.orientation.transposed else aspect
        return replace(self, stored_size=(width, height), pixel_aspect=aspect, sizes=tuple(sizes))

    def turned_clockwise(self) -> "Layout":
        old = self.orientation
        return replace(
            self._tagged(),
            orientation=Orientation(not old.transposed, -old.down, old.across),
            pixel_aspect=1 / self.pixel_aspect,
            subsampling="444" if self.subsampling == "422" else self.subsampling,
            first_field=None,
        )

    def through(self, window: Viewport) -> "Layout":
        keeps_fields = window.shrink == 1 and window.top % 2 == 0
        return replace(self._tagged(), window=window, first_field=self.first_field if keeps_fields else None)

    def _tagged(self) -> "Layout":
        """For another height, at which players would guess other colours."""
        return replace(self, colour=replace(self.colour, matrix=shown_matrix(self.colour, self.size[1])))

    def planes(self, frame: av.VideoFrame) -> tuple[np.ndarray, ...]:
        if self.transparent or self.profile:
            frame = as_viewed(frame, self.profile)
        size = self._fitted_size(frame)
        if (frame.format.name, (frame.width, frame.height)) != (self.format, size):
            frame = frame.reformat(
                *size,
                self.format,
                dst_colorspace=Colorspace.ITU601 if self.colour.matrix == BT601 else None,
                src_color_range=frame.color_range,
                dst_color_range=color_range(self.colour.full_range),
            )
        stored = plane_arrays(frame) if size == self.stored_size else self._with_bars(frame)
        planes = tuple(map(self.orientation.upright, stored))
        return self.window.cut(planes) if self.window else planes

    def _fitted_size(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Return the largest size within `stored_size` at which a frame keeps its shape."""
        width, height = self.stored_size
        if (frame.width, frame.height) == (width, height):
            return width, height
        aspects = {(size.width, size.height): size.pixel_aspect for size in self.sizes}
        relative_aspect = aspects.get((frame.width, frame.height), 1) / aspects.get((width, height), 1)
        shape = float(frame.width * relative_aspect / frame.height)
        fitted = min(width, height * shape), min(height, width / shape)
        if min(fitted[0] / width, fitted[1] / height) > _SAME_SHAPE:
            return width, height
        # Bars are a whole number of colour samples wide.
        return width - 4 * int((width - fitted[0]) / 4 + 0.5), height - 4 * int(
            (height - fitted[1]) / 4 + 0.5
        )

    def _with_bars(self, frame: av.VideoFrame) -> list[np.ndarray]:
        step, planes = 2 ** (self.colour.bits - 8), []
        blacks = (0 if self.colour.full_range else 16 * step, 128 * step, 128 * step)
        for plane, black in zip(plane_arrays(frame), blacks, strict=True):
            rows, columns = plane.shape
            across = (self.stored_size[0] - frame.width) * columns // frame.width // 2
            down = (self.stored_size[1] - frame.height) * rows // frame.height // 2
            planes.append(np.pad(plane, ((down, down), (across, across)), constant_values=black))
        return planes


def planar_format(chroma: str, bits: int) -> str:
    return f"yuv{chroma}p" + (f"{bits}le" if bits > 8 else "")


def color_range(full: bool) -> ColorRange:
    return ColorRange.JPEG if full else ColorRange.MPEG


def plane_arrays(frame: av.VideoFrame) -> list[np.ndarray]:
    """Views of a planar frame's samples, without the padding at the end of each row."""
    sample = np.uint16 if frame.format.components[0].bits > 8 else np.uint8
    return [
        np.frombuffer(cast(bytes, plane), sample).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]


def _subsampling(frame: av.VideoFrame, still: bool, transposed: bool) -> str:
    source = frame.format
    grey = len(source.components) < 3 and not source.has_palette
    if still or grey or source.chroma_height(2) < 2:  # a photograph becomes the video that plays anywhere
        return "420"
    return "422" if source.chroma_width(2) < 2 and not transposed else "444"


def has_alpha(format: av.VideoFormat) -> bool:
    return format.has_palette or any(part.is_alpha for part in format.components)


def is_transparent(frame: av.VideoFrame) -> bool:
    return has_alpha(frame.format) and bool(frame.to_ndarray(format="rgba")[..., 3].min() < 250)
