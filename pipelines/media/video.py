"""Decoding video into upright pictures with their times."""

from collections.abc import Generator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, Colorspace

from pipelines.errors import UnusableFile
from pipelines.media.colour import BT601, Colour
from pipelines.media.container import decoded_frames, open_media, thread_budget
from pipelines.media.picture import Picture

# Containers misstate their length a little; a file that falls further short was cut off.
_MISSING_SECONDS_TOLERATED = 1.0


@dataclass(frozen=True)
class Video:
    """A video or a still picture on disk. Its first frame is at time zero."""

    path: Path
    rate: Fraction
    time_base: Fraction
    start: float
    """When the first frame is shown, on the clock that the file's sound shares."""
    expected_frames: int | None

    @classmethod
    def open(cls, path: Path) -> "Video":
        with open_media(path) as container:
            stream = _video_stream(container, path)
            first = next(decoded_frames(container, stream, path), None)
            if first is None:
                raise UnusableFile(str(path), "has no frames")
            rate = stream.guessed_rate or stream.average_rate or Fraction(25)
            expected = stream.frames or round((container.duration or 0) / av.time_base * rate)
            return cls(path, rate, stream.time_base or 1 / rate, first.time or 0.0, expected or None)

    def pictures(self) -> Generator[Picture, None, None]:
        with open_media(self.path) as container:
            stream = _video_stream(container, self.path)
            stream.thread_type, stream.thread_count = "AUTO", thread_budget()
            aspect = stream.sample_aspect_ratio or Fraction(1)
            origin, previous, layout = None, None, None
            for frame in decoded_frames(container, stream, self.path):
                time = None if frame.pts is None else frame.pts * self.time_base
                if origin is None:
                    origin = time or Fraction(0)
                if time is not None:
                    time -= origin
                if time is None or (previous and time <= previous.time):
                    time = previous.time + previous.duration if previous else Fraction(0)
                # A stream may change size midway; players show it all at the first one.
                layout = layout or _Layout.of(frame)
                planes = layout.planes(frame)
                turned = frame.rotation % 180 != 0
                duration = frame.duration * self.time_base or 1 / self.rate
                previous = Picture(planes, layout.colour, 1 / aspect if turned else aspect, time, duration)
                yield previous
            reached = float(previous.time + previous.duration) if previous else 0.0
            stated = float((stream.duration or 0) * self.time_base)
            if stream.frames and stated - reached > _MISSING_SECONDS_TOLERATED:
                raise UnusableFile(
                    str(self.path), "video is damaged", f"ends at {reached:.2f} s of {stated:.2f} s"
                )


def _video_stream(container: InputContainer, path: Path) -> av.VideoStream:
    for stream in container.streams.video:
        if not stream.disposition & av.stream.Disposition.attached_pic:
            return stream
    raise UnusableFile(str(path), "has no video")


@dataclass(frozen=True)
class _Layout:
    """The planar YUV form that all of a video's frames are brought to."""

    format: str
    width: int
    height: int
    colour: Colour

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "_Layout":
        source = frame.format
        bits = 10 if source.components[0].bits > 8 else 8
        # H.264 holds odd sizes only with full-size colour planes.
        full_chroma = bool(frame.width % 2 or frame.height % 2)
        rgb = source.is_rgb or source.has_palette
        full_range = not rgb and frame.color_range == ColorRange.JPEG
        matrix = BT601 if rgb or not frame.colorspace else frame.colorspace
        colour = Colour(matrix, frame.color_primaries, frame.color_trc, full_range, bits)
        return cls(planar_format(full_chroma, bits), frame.width, frame.height, colour)

    def planes(self, frame: av.VideoFrame) -> tuple[np.ndarray, ...]:
        turns = round(frame.rotation / 90)
        if (frame.format.name, frame.width, frame.height) != (self.format, self.width, self.height):
            frame = frame.reformat(
                self.width,
                self.height,
                self.format,
                dst_colorspace=Colorspace.ITU601 if self.colour.matrix == BT601 else None,
                src_color_range=frame.color_range,
                dst_color_range=ColorRange.JPEG if self.colour.full_range else ColorRange.MPEG,
            )
        return tuple(np.rot90(plane, turns).copy() if turns else plane for plane in plane_arrays(frame))


def planar_format(full_chroma: bool, bits: int) -> str:
    return ("yuv444p" if full_chroma else "yuv420p") + ("10le" if bits == 10 else "")


def plane_arrays(frame: av.VideoFrame) -> list[np.ndarray]:
    """Views of a planar frame's samples, without the padding at the end of each row."""
    sample = np.uint16 if frame.format.components[0].bits > 8 else np.uint8
    return [
        np.frombuffer(cast(bytes, plane), sample).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]
