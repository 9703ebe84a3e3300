"""Small copies of videos for web pages. They keep none of their sources' tags."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from fractions import Fraction
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from pipelines.media.audio import AudioTrack
from pipelines.media.colour import shown_matrix
from pipelines.media.container import thread_budget
from pipelines.media.frame import Frame
from pipelines.media.layout import color_range, planar_format, plane_arrays
from pipelines.media.video import Video

_WIDEST = 3840  # a phone's decoder takes no more
_H264 = {"crf": "18", "preset": "veryfast"}
_RATE, _SOUND_BITS = 48_000, 128_000
# The sound is encoded first, and must wait for the pictures however long it is.
_MP4 = {"movflags": "+faststart", "max_interleave_delta": "0"}


def preview(
    videos: Sequence[Path], target: Path, comment: str, height: int = 720, seconds: float = 30
) -> None:
    """An MP4 that any browser plays: these videos side by side, at most `height` high, with the first one's
    sound. It ends with the shortest."""
    first, *others = map(Video.open, videos)
    with ExitStack() as stack:
        sources = [stack.enter_context(closing(video.frames())) for video in (first, *others)]
        rows = zip(*sources, strict=False)
        opening = next(rows)
        size = _size_of_each(opening, height)
        output = stack.enter_context(av.open(str(target), "w", format="mp4", container_options=_MP4))
        output.metadata["comment"] = comment
        track: Any = output.add_stream("libx264", first.rate, _H264, time_base=first.time_base)
        _describe(track.codec_context, opening, size)
        sound = output.add_stream("aac", _RATE, {"aac_coder": "fast"}, layout="stereo", bit_rate=_SOUND_BITS)
        for block in chain(_opening_sound(first, seconds), [None]):
            output.mux(sound.encode(block))
        durations: dict[int, int] = {}

        def encode(frame: av.VideoFrame | None) -> None:
            for packet in track.encode(frame):
                packet.duration = durations.pop(packet.pts)  # or the last frame is never shown
                output.mux(packet)

        for row in takewhile(lambda row: float(row[0].time) < seconds, chain([opening], rows)):
            frame = _joined(row, size, interlaced=bool(first.layout.first_field))
            frame.pts, frame.time_base = round(row[0].time / first.time_base), first.time_base
            durations[frame.pts] = round(row[0].duration / first.time_base)
            encode(frame)
        encode(None)


def _size_of_each(row: Sequence[Frame], highest: int) -> tuple[int, int]:
    """Even, in square pixels, and within a 16:9 screen of that height."""
    width, height = row[0].width, row[0].height
    scale = min(1, highest / height, min(highest * 16 / 9, _WIDEST / len(row)) / width)
    return max(round(width * scale) // 2 * 2, 2), max(round(height * scale) // 2 * 2, 2)


def _describe(codec: Any, row: Sequence[Frame], size: tuple[int, int]) -> None:
    colour = row[0].colour
    codec.width, codec.height, codec.pix_fmt = size[0] * len(row), size[1], "yuv420p"
    codec.thread_type, codec.thread_count = "FRAME", thread_budget()
    # Players guess a missing matrix from the size, which changes here.
    codec.colorspace = shown_matrix(colour, row[0].height)
    codec.color_primaries, codec.color_trc = colour.primaries, colour.transfer
    codec.color_range = color_range(full=False)


def _joined(row: Sequence[Frame], size: tuple[int, int], interlaced: bool) -> av.VideoFrame:
    joined = av.VideoFrame(size[0] * len(row), size[1], "yuv420p")
    for place, picture in enumerate(row):
        small = av.VideoFrame(*size, planar_format("420", picture.colour.bits))
        for target, plane in zip(plane_arrays(small), picture.planes, strict=True):
            lines = plane[::2] if interlaced else plane  # browsers would show two fields as a comb
            target[:] = cv2.resize(lines, target.shape[::-1], interpolation=cv2.INTER_AREA)
        small = small.reformat(
            format="yuv420p",
            src_color_range=color_range(picture.colour.full_range),
            dst_color_range=color_range(full=False),
        )
        for target, plane in zip(plane_arrays(joined), plane_arrays(small), strict=True):
            np.hsplit(target, len(row))[place][:] = plane
    return joined


def _opening_sound(video: Video, seconds: float) -> Iterator[av.AudioFrame]:
    written, end = 0, round(seconds * _RATE)
    with closing(AudioTrack.open(video.path, video.start).blocks(_RATE, "stereo")) as blocks:
        while written < end and (block := next(blocks, None)) is not None:
            frame = av.AudioFrame.from_ndarray(block[:, : end - written].copy(), "fltp", "stereo")
            frame.rate, frame.pts, frame.time_base = _RATE, written, Fraction(1, _RATE)
            written += frame.samples
            yield frame
