"""Encoding pictures and sound into a file, once, with all else that their source held."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Disposition

from pipelines.errors import UnusableFile
from pipelines.media.audio import AudioTrack
from pipelines.media.closed_captions import can_carry_captions, with_captions
from pipelines.media.container import open_media, thread_budget
from pipelines.media.encodings import Encoding
from pipelines.media.filters import filtering
from pipelines.media.frame import Frame
from pipelines.media.inventory import CARRIED_TAGS, tags_of
from pipelines.media.layout import color_range, planar_format, plane_arrays
from pipelines.media.seal import seal
from pipelines.media.subtitles import Subtitles, copy_chapters
from pipelines.media.video import Video

_FIELD_ORDERS = {"tff": 4, "bff": 5}
_AAC = {"aac_coder": "fast"}  # at this bit rate it is also the better one
_AAC_BITS_PER_CHANNEL = 128_000
_AAC_LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}


@dataclass(frozen=True)
class Contents:
    """What a file holds besides its pictures."""

    source: Video
    """Gives its tags, chapters and subtitles."""
    sounds: Sequence[AudioTrack]
    """Players choose the first. Each is padded with silence to the last picture."""
    seconds: float
    """Where all of these are cut off."""
    comment: str
    subtitles: bool = True


def refuse_unkeepable_sound(sound: AudioTrack, format: str) -> None:
    if format == "mp4" and sound.channels > max(_AAC_LAYOUTS):
        raise UnusableFile(str(sound.path), "has more channels than an MP4 holds", "write a .mov or an .mkv")


@contextmanager
def video_writer(path: Path, encoding: Encoding, contents: Contents) -> Iterator[Callable[[Frame], None]]:
    """Gives a function that takes each picture in turn, with its own time."""
    like = contents.source
    options = {} if encoding.format == "matroska" else {"movflags": "+faststart"}
    with ExitStack() as stack:
        source = stack.enter_context(open_media(like.path))
        target = stack.enter_context(
            av.open(str(path), "w", format=encoding.format, container_options=options)
        )
        tags = {} if like.still else tags_of(source)
        target.metadata.update({name: tags[name] for name in CARRIED_TAGS if name in tags})
        target.metadata["comment"] = contents.comment
        copy_chapters(source, target, like.start, contents.seconds)
        video = _VideoTrack(target, encoding, like, contents.subtitles)
        sounds = [
            stack.enter_context(closing(_SoundTrack(target, encoding, sound, contents.seconds)))
            for sound in contents.sounds
        ]
        followers: list[_SoundTrack | Subtitles] = [*sounds]
        if contents.subtitles:
            followers.append(Subtitles(source, target, like.start, contents.seconds))

        def add(picture: Frame) -> None:
            video.add(picture)
            for track in followers:
                track.fill_to(picture.time + picture.duration)

        yield add
        video.finish()
        for sound in sounds:
            sound.finish()
    seal(path, encoding.format)


class _VideoTrack:
    def __init__(self, container: OutputContainer, encoding: Encoding, like: Video, captions: bool) -> None:
        self._container, self._time_base, self._layout = container, like.time_base, like.layout
        self._encoding, self._keeps_captions = encoding, captions and can_carry_captions(encoding.encoder)
        self._captions: dict[int, bytes] = {}
        self._durations: dict[int, int] = {}
        self._mark_fields: Callable[[av.VideoFrame], av.VideoFrame] | None = None
        options = {**encoding.options, "chroma_sample_location": like.chroma_siting()}
        stream: Any = container.add_stream(encoding.encoder, like.rate, options, time_base=like.time_base)
        self._stream, codec, colour = stream, stream.codec_context, like.layout.colour
        codec.pix_fmt = planar_format(encoding.chroma, encoding.bits)
        codec.sample_aspect_ratio = like.layout.pixel_aspect
        codec.thread_type, codec.thread_count = "AUTO" if encoding.for_editing else "FRAME", thread_budget()
        codec.colorspace, codec.color_primaries = colour.matrix, colour.primaries
        codec.color_trc, codec.color_range = colour.transfer, color_range(encoding.full_range)
        if like.layout.first_field:
            codec.field_order = _FIELD_ORDERS[like.layout.first_field]
        if encoding.encoder == "libx265" and encoding.format != "matroska":
            codec.codec_tag = "hvc1"  # Apple's players refuse the other one

    def add(self, picture: Frame) -> None:
        codec, colour = self._stream.codec_context, picture.colour
        planes = _padded(picture, self._encoding.size_multiple)
        height, width = planes[0].shape
        if not codec.is_open:
            codec.width, codec.height = width, height
        chroma = self._layout.chroma
        if self._layout.first_field and height % 4 and chroma == "420" and "420" not in codec.pix_fmt:
            planes, chroma = (planes[0], *map(_doubled_by_field, planes[1:])), "422"
        frame = av.VideoFrame(width, height, planar_format(chroma, self._layout.colour.bits))
        for target, plane in zip(plane_arrays(frame), planes, strict=True):
            target[:] = plane
        frame.colorspace, frame.color_primaries = colour.matrix, colour.primaries
        frame.color_trc, frame.color_range = colour.transfer, color_range(colour.full_range)
        frame.pts, frame.time_base = round(picture.time / self._time_base), self._time_base
        self._durations[frame.pts] = round(picture.duration / self._time_base)
        if self._keeps_captions and picture.captions:
            self._captions[frame.pts] = picture.captions
        if self._layout.first_field:  # encoders take the order of fields from each frame
            self._mark_fields = self._mark_fields or filtering(frame, "setfield", self._layout.first_field)
            frame = self._mark_fields(frame)
        if (frame.format.name, frame.color_range) != (codec.pix_fmt, codec.color_range):
            frame = frame.reformat(
                format=codec.pix_fmt, src_color_range=frame.color_range, dst_color_range=codec.color_range
            )
        self._mux(frame)

    def finish(self) -> None:
        self._mux(None)

    def _mux(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            # Without a duration, the last frame of an MP4 is never shown.
            packet.duration = self._durations.pop(packet.pts or 0)
            if captions := self._captions.pop(packet.pts or 0, None):
                packet = with_captions(packet, captions, self._encoding.encoder)
            self._container.mux(packet)


def _padded(picture: Frame, multiples: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """Return its planes, with the last column and row repeated until the size is a multiple of these."""
    height, width = picture.planes[0].shape
    columns, rows = -width % multiples[0], -height % multiples[1]
    if not columns and not rows:
        return picture.planes
    steps = map(picture.steps, picture.planes)
    return tuple(
        np.pad(plane, ((0, rows // down), (0, columns // across)), mode="edge")
        for plane, (across, down) in zip(picture.planes, steps, strict=True)
    )


def _doubled_by_field(colour: np.ndarray) -> np.ndarray:
    """FFmpeg would read past the end of a field that lacks its last row of colour."""
    rows = np.arange(2 * len(colour))
    rows = rows // 4 * 2 + rows % 2
    return colour[np.where(rows < len(colour), rows, rows - 2)]


class _SoundTrack:
    """Its samples are never resampled or mixed: what AAC cannot hold as it is goes in without loss."""

    def __init__(
        self, container: OutputContainer, encoding: Encoding, sound: AudioTrack, seconds: float
    ) -> None:
        self._container, self._rate, self._channels = container, sound.rate, sound.channels
        self._layout = _AAC_LAYOUTS.get(sound.channels, sound.layout)
        fits_aac = sound.channels in _AAC_LAYOUTS and sound.rate in (av.Codec("aac", "w").audio_rates or ())
        if fits_aac and not encoding.for_editing:
            self._stream = container.add_stream("aac", sound.rate, _AAC, layout=self._layout)
            self._stream.bit_rate = min(_AAC_BITS_PER_CHANNEL, 5 * sound.rate) * sound.channels
        elif encoding.format == "mp4":
            self._stream = container.add_stream("flac", sound.rate, layout=self._layout, format="s32")
        else:
            self._stream = container.add_stream("pcm_s24le", sound.rate, layout=self._layout)
        first = len(container.streams.audio) == 1
        self._stream.disposition = Disposition.default | Disposition.dub if first else Disposition.original
        if sound.language:
            self._stream.metadata["language"] = sound.language
        self._blocks = sound.blocks(sound.rate)
        self._written, self._end = 0, round(seconds * sound.rate)

    def fill_to(self, time: Fraction) -> None:
        while (missing := min(round(time * self._rate), self._end) - self._written) > 0:
            block = next(self._blocks, None)
            self._add(
                np.zeros((self._channels, min(missing, self._rate)), np.float32) if block is None else block
            )

    def finish(self) -> None:
        while self._written < self._end and (block := next(self._blocks, None)) is not None:
            self._add(block)
        self._container.mux(self._stream.encode(None))

    def close(self) -> None:
        self._blocks.close()

    def _add(self, block: np.ndarray) -> None:
        interleaved = block[:, : self._end - self._written].T.reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(interleaved), "flt", self._layout)
        frame.rate, frame.pts, frame.time_base = self._rate, self._written, Fraction(1, self._rate)
        self._written += frame.samples
        self._container.mux(self._stream.encode(frame))
