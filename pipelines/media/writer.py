"""Encoding frames and audio into a file in one pass, with their source's subtitles, chapters and tags."""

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
from pipelines.media.closed_captions import can_carry_captions, insert_captions
from pipelines.media.container import codec_threads, open_media
from pipelines.media.encodings import Encoding
from pipelines.media.filters import make_filter
from pipelines.media.frame import Frame
from pipelines.media.layout import planar_format, plane_arrays, set_colour_tags
from pipelines.media.metadata import COPIED_TAGS, append_end_marker, read_tags
from pipelines.media.subtitles import SubtitleWriter, copy_chapters
from pipelines.media.video import Video

_FIELD_ORDERS = {"tff": 4, "bff": 5}  # FFmpeg's codes
_AAC_OPTIONS = {"aac_coder": "fast"}  # at this bit rate it is also the better coder
_AAC_BIT_RATE_PER_CHANNEL = 128_000
_AAC_LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}


@dataclass(frozen=True)
class OutputContents:
    """What an output holds besides its frames."""

    source: Video
    """Gives the layout of the frames, and the tags, chapters and subtitles."""
    audio_tracks: Sequence[AudioTrack]
    """Players choose the first. Each is padded with silence up to the last frame."""
    seconds: float
    """The time at which audio, subtitles and chapters are cut off."""
    comment: str
    subtitles: bool = True
    """Whether subtitles and closed captions are copied."""


def check_audio_fits(audio: AudioTrack, format: str) -> None:
    """Refuse an audio track with more channels than this container can hold."""
    if format == "mp4" and audio.channels > max(_AAC_LAYOUTS):
        raise UnusableFile(str(audio.path), "has more channels than an MP4 holds", "write a .mov or an .mkv")


@contextmanager
def video_writer(
    path: Path, encoding: Encoding, contents: OutputContents
) -> Iterator[Callable[[Frame], None]]:
    """Open an output, and give a function that writes each frame in turn, at the frame's own time.

    Audio and subtitles are written in step with the frames. The file is finished when the block ends.
    """
    video = contents.source
    options = {} if encoding.format == "matroska" else {"movflags": "+faststart"}
    with ExitStack() as stack:
        source = stack.enter_context(open_media(video.path))
        target = stack.enter_context(
            av.open(str(path), "w", format=encoding.format, container_options=options)
        )
        tags = {} if video.still else read_tags(source)
        target.metadata.update({name: tags[name] for name in COPIED_TAGS if name in tags})
        target.metadata["comment"] = contents.comment
        copy_chapters(source, target, video.start, contents.seconds)
        video_encoder = _VideoEncoder(target, encoding, video, contents.subtitles)
        audio_encoders = [
            stack.enter_context(closing(_AudioEncoder(target, encoding, audio, contents.seconds)))
            for audio in contents.audio_tracks
        ]
        other_streams: list[_AudioEncoder | SubtitleWriter] = [*audio_encoders]
        if contents.subtitles:
            other_streams.append(SubtitleWriter(source, target, video.start, contents.seconds))

        def write_frame(frame: Frame) -> None:
            video_encoder.write(frame)
            for stream in other_streams:
                stream.write_until(frame.time + frame.duration)

        yield write_frame
        video_encoder.encode(None)
        for encoder in audio_encoders:
            encoder.finish()
    append_end_marker(path, encoding.format)


class _VideoEncoder:
    """The video stream of an output."""

    def __init__(self, container: OutputContainer, encoding: Encoding, source: Video, captions: bool) -> None:
        self._container = container
        self._encoding = encoding
        self._source = source
        self._keeps_captions = captions and can_carry_captions(encoding.encoder)
        # The encoder delays and reorders frames, so these wait by timestamp for their packets.
        self._captions: dict[int, bytes] = {}
        self._durations: dict[int, int] = {}
        self._set_field_order: Callable[[av.VideoFrame], av.VideoFrame] | None = None
        options = {**encoding.options, "chroma_sample_location": source.chroma_siting()}
        self._stream: Any = container.add_stream(
            encoding.encoder, source.rate, options, time_base=source.time_base
        )
        codec: Any = self._stream.codec_context
        codec.pix_fmt = planar_format(encoding.chroma, encoding.bits)
        codec.sample_aspect_ratio = source.layout.pixel_aspect
        codec.thread_type = "AUTO" if encoding.for_editing else "FRAME"
        codec.thread_count = codec_threads()
        set_colour_tags(codec, source.layout.colour, encoding.full_range)
        if source.layout.first_field:
            codec.field_order = _FIELD_ORDERS[source.layout.first_field]
        if encoding.encoder == "libx265" and encoding.format != "matroska":
            codec.codec_tag = "hvc1"  # Apple's players refuse the default, hev1

    def write(self, frame: Frame) -> None:
        """Convert a frame to the encoder's format, and encode it."""
        codec = self._stream.codec_context
        time_base, first_field = self._source.time_base, self._source.layout.first_field
        av_frame = self._to_av_frame(frame)
        if not codec.is_open:
            codec.width, codec.height = av_frame.width, av_frame.height
        av_frame.pts, av_frame.time_base = round(frame.time / time_base), time_base
        self._durations[av_frame.pts] = round(frame.duration / time_base)
        if self._keeps_captions and frame.captions:
            self._captions[av_frame.pts] = frame.captions
        if first_field:  # encoders take the order of the fields from each frame
            self._set_field_order = self._set_field_order or make_filter(av_frame, "setfield", first_field)
            av_frame = self._set_field_order(av_frame)
        if (av_frame.format.name, av_frame.color_range) != (codec.pix_fmt, codec.color_range):
            av_frame = av_frame.reformat(
                format=codec.pix_fmt, src_color_range=av_frame.color_range, dst_color_range=codec.color_range
            )
        self.encode(av_frame)

    def encode(self, av_frame: av.VideoFrame | None) -> None:
        """Pass a frame to the encoder, or None to flush it, and write the packets that come out."""
        for packet in self._stream.encode(av_frame):
            # Without a duration, the last frame of an MP4 is never shown.
            packet.duration = self._durations.pop(packet.pts or 0)
            if captions := self._captions.pop(packet.pts or 0, None):
                packet = insert_captions(packet, captions, self._encoding.encoder)
            self._container.mux(packet)

    def _to_av_frame(self, frame: Frame) -> av.VideoFrame:
        layout = self._source.layout
        planes = _pad_to_multiple(frame, self._encoding.size_multiple)
        height, width = planes[0].shape
        chroma = layout.chroma
        # One field lacks its last row of chroma here, and FFmpeg's own conversion would read past its end.
        if layout.first_field and height % 4 and chroma == "420" and self._encoding.chroma != "420":
            planes = (planes[0], *map(_double_rows_by_field, planes[1:]))
            chroma = "422"
        av_frame = av.VideoFrame(width, height, planar_format(chroma, layout.colour.bits))
        for target, plane in zip(plane_arrays(av_frame), planes, strict=True):
            target[:] = plane
        set_colour_tags(av_frame, frame.colour, frame.colour.full_range)
        return av_frame


def _pad_to_multiple(frame: Frame, multiples: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """Return the planes, with the last column and row repeated until the size is a multiple of these."""
    height, width = frame.planes[0].shape
    columns, rows = -width % multiples[0], -height % multiples[1]
    if not columns and not rows:
        return frame.planes
    return tuple(
        np.pad(plane, ((0, rows // y_step), (0, columns // x_step)), mode="edge")
        for plane, (x_step, y_step) in zip(frame.planes, map(frame.subsampling, frame.planes), strict=True)
    )


def _double_rows_by_field(chroma: np.ndarray) -> np.ndarray:
    """Turn an interlaced 4:2:0 chroma plane into 4:2:2, by repeating each row within its own field."""
    rows = np.arange(2 * len(chroma))
    source_rows = rows // 4 * 2 + rows % 2
    return chroma[np.where(source_rows < len(chroma), source_rows, source_rows - 2)]


class _AudioEncoder:
    """An output's audio stream. It never resamples or mixes: what AAC cannot hold is stored losslessly."""

    def __init__(
        self, container: OutputContainer, encoding: Encoding, audio: AudioTrack, seconds: float
    ) -> None:
        self._container = container
        self._audio = audio
        self._layout = _AAC_LAYOUTS.get(audio.channels, audio.layout)
        fits_aac = audio.channels in _AAC_LAYOUTS and audio.rate in (av.Codec("aac", "w").audio_rates or ())
        if fits_aac and not encoding.for_editing:
            self._stream = container.add_stream("aac", audio.rate, _AAC_OPTIONS, layout=self._layout)
            self._stream.bit_rate = min(_AAC_BIT_RATE_PER_CHANNEL, 5 * audio.rate) * audio.channels
        elif encoding.format == "mp4":
            self._stream = container.add_stream("flac", audio.rate, layout=self._layout, format="s32")
        else:
            self._stream = container.add_stream("pcm_s24le", audio.rate, layout=self._layout)
        is_first = len(container.streams.audio) == 1
        self._stream.disposition = Disposition.default | Disposition.dub if is_first else Disposition.original
        if audio.language:
            self._stream.metadata["language"] = audio.language
        self._blocks = audio.blocks(audio.rate)
        self._samples_written = 0
        self._max_samples = round(seconds * audio.rate)

    def write_until(self, time: Fraction) -> None:
        """Write audio up to at least this time in seconds, with silence once the track has ended."""
        needed = min(round(time * self._audio.rate), self._max_samples)
        while self._samples_written < needed:
            block = next(self._blocks, None)
            if block is None:
                samples = min(needed - self._samples_written, self._audio.rate)
                block = np.zeros((self._audio.channels, samples), np.float32)
            self._write(block)

    def finish(self) -> None:
        """Write the audio that goes on after the last frame, and flush the encoder."""
        while self._samples_written < self._max_samples and (block := next(self._blocks, None)) is not None:
            self._write(block)
        self._container.mux(self._stream.encode(None))

    def close(self) -> None:
        """Close the file that the audio is read from."""
        self._blocks.close()

    def _write(self, block: np.ndarray) -> None:
        interleaved = block[:, : self._max_samples - self._samples_written].T.reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(interleaved), "flt", self._layout)
        frame.rate = self._audio.rate
        frame.pts = self._samples_written
        frame.time_base = Fraction(1, self._audio.rate)
        self._samples_written += frame.samples
        self._container.mux(self._stream.encode(frame))
