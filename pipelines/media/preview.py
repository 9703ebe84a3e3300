"""Short, small copies of videos, for web pages and for MLflow."""

import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from fractions import Fraction
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, BinaryIO

import av
import cv2
import numpy as np

from pipelines.media import REPEATABLE_X264
from pipelines.media.audio import AudioTrack
from pipelines.media.container import codec_threads
from pipelines.media.frame import Frame
from pipelines.media.layout import color_range, planar_format, plane_arrays, set_colour_tags
from pipelines.media.video import Video

_MAX_WIDTH = 3840  # a phone's decoder takes no more
_H264_OPTIONS = {"crf": "18", "preset": "veryfast", "x264-params": REPEATABLE_X264}
_SAMPLE_RATE = 48_000
# All the audio is encoded first, so the muxer must hold it for the frames however long it is.
_MP4_OPTIONS = {"movflags": "+faststart", "max_interleave_delta": "0"}


def write_preview(
    videos: Sequence[Path], target: Path, comment: str, height: int = 720, seconds: float = 30
) -> None:
    """Write an MP4 that any browser plays, of these videos side by side with the first one's audio.

    It is at most `height` pixels high, and ends after `seconds` or with the shortest video. It keeps none
    of their tags, and gets `comment` as its own.
    """
    first, *others = map(Video.open, videos)
    with ExitStack() as stack:
        sources = [stack.enter_context(closing(video.frames())) for video in (first, *others)]
        rows = zip(*sources, strict=False)  # a row is one frame of each video
        first_row = next(rows)
        size = _tile_size(first_row, height)
        output = stack.enter_context(av.open(str(target), "w", format="mp4", container_options=_MP4_OPTIONS))
        output.metadata["comment"] = comment
        video_stream: Any = output.add_stream("libx264", first.rate, _H264_OPTIONS, time_base=first.time_base)
        codec: Any = video_stream.codec_context
        codec.width, codec.height, codec.pix_fmt = size[0] * len(videos), size[1], "yuv420p"
        codec.thread_type, codec.thread_count = "FRAME", codec_threads()
        set_colour_tags(
            codec, first_row[0].colour.with_explicit_matrix(first_row[0].height), full_range=False
        )
        audio_stream = output.add_stream(
            "aac", _SAMPLE_RATE, {"aac_coder": "fast"}, layout="stereo", bit_rate=128_000
        )
        for block in chain(_opening_audio(first, seconds), [None]):  # None flushes an encoder
            output.mux(audio_stream.encode(block))
        durations: dict[int, int] = {}

        def encode(frame: av.VideoFrame | None) -> None:
            for packet in video_stream.encode(frame):
                packet.duration = durations.pop(packet.pts)  # or the last frame is never shown
                output.mux(packet)

        for row in takewhile(lambda row: float(row[0].time) < seconds, chain([first_row], rows)):
            frame = _join_tiles(row, size, interlaced=bool(first.layout.first_field))
            frame.pts, frame.time_base = round(row[0].time / first.time_base), first.time_base
            durations[frame.pts] = round(row[0].duration / first.time_base)
            encode(frame)
        encode(None)


def _tile_size(row: Sequence[Frame], max_height: int) -> tuple[int, int]:
    """Return the even width and height of each video in square pixels, within a 16:9 screen this high."""
    width, height = row[0].width, row[0].height
    scale = min(1, max_height / height, min(max_height * 16 / 9, _MAX_WIDTH / len(row)) / width)
    return max(round(width * scale) // 2 * 2, 2), max(round(height * scale) // 2 * 2, 2)


def _join_tiles(row: Sequence[Frame], tile_size: tuple[int, int], interlaced: bool) -> av.VideoFrame:
    joined = av.VideoFrame(tile_size[0] * len(row), tile_size[1], "yuv420p")
    for index, frame in enumerate(row):
        tile = av.VideoFrame(*tile_size, planar_format("420", frame.colour.bits))
        for target, plane in zip(plane_arrays(tile), frame.planes, strict=True):
            lines = plane[::2] if interlaced else plane  # browsers would show two fields as a comb
            target[:] = cv2.resize(lines, target.shape[::-1], interpolation=cv2.INTER_AREA)
        tile = tile.reformat(
            format="yuv420p",
            src_color_range=color_range(frame.colour.full_range),
            dst_color_range=color_range(full=False),
        )
        for target, plane in zip(plane_arrays(joined), plane_arrays(tile), strict=True):
            np.hsplit(target, len(row))[index][:] = plane
    return joined


def _opening_audio(video: Video, seconds: float) -> Iterator[av.AudioFrame]:
    position = 0
    end = round(seconds * _SAMPLE_RATE)
    with closing(AudioTrack.open(video.path, video.start).blocks(_SAMPLE_RATE, "stereo")) as blocks:
        while position < end and (block := next(blocks, None)) is not None:
            frame = av.AudioFrame.from_ndarray(block[:, : end - position].copy(), "fltp", "stereo")
            frame.rate, frame.pts, frame.time_base = _SAMPLE_RATE, position, Fraction(1, _SAMPLE_RATE)
            position += frame.samples
            yield frame


def copy_opening(file: BinaryIO, seconds: float) -> bytes:
    """Return the beginning of an MP4 that lipsync wrote, without encoding it again.

    The tags are copied too, so that it is still marked as synthetic.
    """
    buffer = io.BytesIO()
    with av.open(file, "r", format="mp4") as source, av.open(buffer, "w", format="mp4") as target:
        target.metadata.update(source.metadata)
        streams = [source.streams.video[0], source.streams.audio[0]]
        copies = {stream.index: target.add_stream_from_template(stream, opaque=True) for stream in streams}
        for packet in source.demux(streams):
            if packet.dts is None:
                continue
            if packet.dts * packet.time_base > seconds + 1:  # the other stream may lag a little
                break
            if packet.dts * packet.time_base < seconds:
                packet.stream = copies[packet.stream.index]
                target.mux(packet)
    return buffer.getvalue()
