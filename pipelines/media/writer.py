"""Encoding pictures and a sound track into a file, once."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path, PurePosixPath

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange

from pipelines.errors import UnusableFile
from pipelines.media.container import thread_budget
from pipelines.media.picture import Picture
from pipelines.media.sound import Sound
from pipelines.media.video import Video, planar_format, plane_arrays

_FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
_X264 = {"crf": "16", "preset": "veryfast"}
_AAC = {"aac_coder": "fast"}  # at this bit rate it is also the better one
_AAC_BITS_PER_CHANNEL = 128_000


def container_format(name: str) -> str:
    try:
        return _FORMATS[PurePosixPath(name).suffix.lower()]
    except KeyError:
        raise UnusableFile(
            name, "cannot be written", f"end the name with one of {', '.join(_FORMATS)}"
        ) from None


def write_video(
    path: Path, format: str, pictures: Iterable[Picture], like: Video, sound: Sound, comment: str
) -> None:
    """H.264 with each picture's own time and colours, and AAC padded with silence to the last one."""
    options = {} if format == "matroska" else {"movflags": "+faststart"}
    with av.open(str(path), "w", format=format, container_options=options) as container:
        container.metadata["comment"] = comment
        video = audio = None
        for picture in pictures:
            video = video or _VideoTrack(container, picture, like)
            audio = audio or _SoundTrack(container, sound)
            video.add(picture)
            audio.fill_to(picture.time + picture.duration)
        if video and audio:
            video.finish()
            audio.finish()


class _VideoTrack:
    def __init__(self, container: OutputContainer, first: Picture, like: Video) -> None:
        self._container, self._time_base = container, like.time_base
        self._durations: dict[int, int] = {}
        luma, chroma, _ = first.planes
        self._format = planar_format(chroma.shape == luma.shape, first.colour.bits)
        self._stream = container.add_stream("libx264", like.rate, options=_X264, time_base=like.time_base)
        codec = self._stream.codec_context
        codec.height, codec.width = luma.shape
        codec.pix_fmt, codec.sample_aspect_ratio = self._format, first.pixel_aspect
        codec.thread_type, codec.thread_count = "FRAME", thread_budget()
        colour = first.colour
        codec.colorspace, codec.color_primaries, codec.color_trc = (
            colour.matrix,
            colour.primaries,
            colour.transfer,
        )
        codec.color_range = ColorRange.JPEG if colour.full_range else ColorRange.MPEG

    def add(self, picture: Picture) -> None:
        frame = av.VideoFrame(self._stream.width, self._stream.height, self._format)
        for target, plane in zip(plane_arrays(frame), picture.planes, strict=True):
            target[:] = plane
        frame.pts, frame.time_base = round(picture.time / self._time_base), self._time_base
        self._durations[frame.pts] = round(picture.duration / self._time_base)
        self._mux(frame)

    def finish(self) -> None:
        self._mux(None)

    def _mux(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            # Without a duration, the last frame of an MP4 is never shown.
            packet.duration = self._durations.pop(packet.pts or 0)
            self._container.mux(packet)


class _SoundTrack:
    def __init__(self, container: OutputContainer, sound: Sound) -> None:
        self._container = container
        self._rate = sound.rate if sound.rate in (av.Codec("aac", "w").audio_rates or ()) else 48_000
        self._layout = av.AudioLayout(f"{min(sound.channels, 8)}c")
        self._stream = container.add_stream("aac", self._rate, _AAC, layout=self._layout.name)
        self._stream.bit_rate = min(_AAC_BITS_PER_CHANNEL, 5 * self._rate) * self._layout.nb_channels
        self._blocks: Iterator[np.ndarray] = sound.blocks(self._rate, self._layout.name)
        self._written = 0

    def fill_to(self, time: Fraction) -> None:
        while (missing := round(time * self._rate) - self._written) > 0:
            block = next(self._blocks, None)
            self._add(np.zeros((self._layout.nb_channels, missing), np.float32) if block is None else block)

    def finish(self) -> None:
        for block in self._blocks:
            self._add(block)
        self._container.mux(self._stream.encode(None))

    def _add(self, block: np.ndarray) -> None:
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block), "fltp", self._layout.name)
        frame.rate, frame.pts, frame.time_base = self._rate, self._written, Fraction(1, self._rate)
        self._written += block.shape[1]
        self._container.mux(self._stream.encode(frame))
