"""Decoding a video or a still image into upright frames with their times."""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from PIL import Image

from pipelines.errors import UnusableFile
from pipelines.media.closed_captions import read_captions
from pipelines.media.container import (
    OnDamage,
    codec_threads,
    decode_frames,
    open_media,
    stated_seconds,
    video_stream,
)
from pipelines.media.filters import detect_chroma_siting
from pipelines.media.frame import Frame
from pipelines.media.layout import (
    FrameLayout,
    FrameSize,
    Orientation,
    has_alpha,
    is_transparent,
    read_icc_profile,
)
from pipelines.utils.progress import heartbeat

_DEFAULT_RATE = Fraction(25)
# FFmpeg's own decoders for these codecs drop the alpha channel, which WebM stores beside the frame.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_KEY_FRAME_STRIDE = 25  # where every frame is a key frame, a scan decodes only one in this many


@dataclass(frozen=True)
class Video:
    """A description of a video or a still image on disk. Each call of `frames` decodes it anew."""

    path: Path
    still: bool
    layout: FrameLayout
    rate: Fraction
    """The nominal frames per second. Each frame has its own time, so the true rate may vary."""
    time_base: Fraction
    """The seconds in one tick of its timestamps."""
    start: float
    """When the first frame is shown, in seconds on the clock that the file's audio shares."""
    seconds: float
    """The duration that the file states, or zero if it states none."""
    first_frame_only: bool = False

    @classmethod
    def open(cls, path: Path) -> "Video":
        """Describe a file from its headers and its first frame, or raise `UnusableFile`."""
        if _is_animated_webp(path):
            raise UnusableFile(
                str(path), "is an animated WebP, which FFmpeg cannot decode", "save it as a GIF or an MP4"
            )
        with open_media(path) as container:
            stream = video_stream(container, path)
            first = next(decode_frames(container, stream, path), None)
            if first is None:
                raise UnusableFile(str(path), "has no frames")
            still = stream.frames == 1 or container.format.name.endswith(("image2", "_pipe"))
            rate = _DEFAULT_RATE if still else stream.guessed_rate or stream.average_rate or _DEFAULT_RATE
            time_base = 1 / rate if still else stream.time_base or 1 / rate
            layout = FrameLayout.from_first_frame(
                first, stream, still, read_icc_profile(path) if still else None
            )
            return cls(
                path, still, layout, rate, time_base, first.time or 0.0, stated_seconds(container, stream)
            )

    def after_full_scan(self) -> "Video":
        """Read through the whole file, and return this video with what its first frame did not show.

        That is a change of size, transparency that begins later, and a duration that is not stated.
        """
        if self.still:
            return self
        sizes, seconds, transparent = _scan(self.path)
        layout = self.layout.with_sizes(sizes) if len(sizes) > 1 else self.layout
        layout = replace(layout, transparent=layout.transparent or transparent)
        return replace(self, layout=layout, seconds=self.seconds or seconds)

    def as_still(self, rate: Fraction) -> "Video":
        """Return its first frame alone, as a still image that is shown at this frame rate."""
        layout = replace(self.layout, first_field=None)
        return replace(
            self, still=True, layout=layout, rate=rate, time_base=1 / rate, seconds=0.0, first_frame_only=True
        )

    @property
    def expected_frames(self) -> int | None:
        """An estimate of the number of frames, or None if the duration is unknown."""
        return round(self.seconds * self.rate) or None

    def chroma_siting(self) -> str:
        """Return FFmpeg's name for where the chroma samples lie.

        It is `unspecified` unless the frames are the source's own 4:2:0, neither rotated nor cropped.
        """
        if self.layout.chroma != "420" or self.layout.orientation != Orientation() or self.layout.viewport:
            return "unspecified"
        with open_media(self.path) as container:
            stream = video_stream(container, self.path)
            return detect_chroma_siting(next(decode_frames(container, stream, self.path)))

    def frames(self, on_damage: OnDamage | None = None) -> Generator[Frame, None, None]:
        """Yield the frames, with times that begin at zero and always increase.

        If `on_damage` is given, a damaged video is salvaged rather than refused.
        """
        last_fault_time: float | None = None

        def note_fault(time: float) -> None:
            nonlocal last_fault_time
            last_fault_time = time
            if on_damage:
                on_damage(time)

        with open_media(self.path) as container:
            stream = video_stream(container, self.path)
            stream.thread_type = "AUTO"
            # Threads report a fault late or not at all, and conceal it differently from run to run.
            stream.thread_count = 1 if on_damage else codec_threads()
            time_base = stream.time_base or self.time_base
            origin = previous = None
            for decoded in decode_frames(container, stream, self.path, note_fault if on_damage else None):
                if (
                    last_fault_time is not None
                    and decoded.key_frame
                    and (decoded.time or math.inf) > last_fault_time
                ):
                    last_fault_time = None
                # AVI stores no presentation times, and FFmpeg's guesses at them are out of order.
                timestamp = decoded.dts if container.format.name == "avi" else decoded.pts
                if origin is None:
                    origin = (timestamp or 0) * time_base
                time = None if timestamp is None else timestamp * time_base - origin
                if time is None or (previous and time <= previous.time):
                    time = previous.time + previous.duration if previous else Fraction(0)
                previous = Frame(
                    self.layout.planes(decoded),
                    self.layout.colour,
                    self.layout.pixel_aspect,
                    time,
                    duration=1 / self.rate if self.still else decoded.duration * time_base or 1 / self.rate,
                    damaged=last_fault_time is not None,
                    captions=b"" if self.still else read_captions(decoded, stream.codec_context.name),
                )
                yield previous
                if self.first_frame_only:
                    return


def _is_animated_webp(path: Path) -> bool:
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["WEBP"]) as image:
        return bool(getattr(image, "is_animated", False))
    return False


def _scan(path: Path) -> tuple[list[FrameSize], float, bool]:
    """Return a video's sizes in order of appearance, its duration in seconds, and whether it is transparent.

    The size changes only at a key frame, so other frames are decoded only if they may be transparent. The
    scan ends at the first that is, with a duration of zero. Damage is skipped: `Video.frames` reports it.
    """
    sizes: dict[tuple[int, int], FrameSize] = {}
    with open_media(path) as container:
        stream = video_stream(container, path)
        decoder: Any = stream.codec_context
        tags = {name.lower(): value for name, value in stream.metadata.items()}
        has_separate_alpha = tags.get("alpha_mode") == "1" and decoder.name in _ALPHA_DECODERS
        if has_separate_alpha:
            decoder = av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")
        may_be_transparent = has_separate_alpha or not stream.format or has_alpha(stream.format)
        start, end = math.inf, -math.inf
        for packet, is_sampled in _sample_key_frames(container, stream):
            if packet.pts is not None:
                start, end = min(start, packet.pts), max(end, packet.pts + (packet.duration or 0))
            if not (may_be_transparent or is_sampled):
                continue
            with suppress(av.InvalidDataError, av.ArgumentError, av.EOFError):
                frames = decoder.decode(packet if packet.size else None)
                # The decoder's size is already that of this packet, whose frame may come out later.
                size = decoder.width, decoder.height
                aspect = decoder.sample_aspect_ratio if sizes else stream.sample_aspect_ratio
                if all(size):
                    sizes.setdefault(size, FrameSize(*size, aspect or Fraction(1)))
                if may_be_transparent and any(map(is_transparent, frames)):
                    return list(sizes.values()), 0.0, True
        return list(sizes.values()), float(max(end - start, 0) * (stream.time_base or 0)), False


def _sample_key_frames(container: Any, stream: Any) -> Iterator[tuple[av.Packet, bool]]:
    """Yield each packet, and whether it is a key frame that is worth decoding."""
    key_frames_in_a_row = 0
    with suppress(av.FFmpegError):
        for packet in container.demux(stream):
            heartbeat()
            yield packet, packet.is_keyframe and key_frames_in_a_row % _KEY_FRAME_STRIDE == 0
            key_frames_in_a_row = key_frames_in_a_row + 1 if packet.is_keyframe else 0
