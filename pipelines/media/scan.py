"""Looking through a whole video for what its first frame does not show."""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av

from pipelines.media.container import open_media, video_stream
from pipelines.media.layout import FrameSize, has_alpha, is_transparent
from pipelines.utils.progress import heartbeat

# FFmpeg's own decoders of these drop the alpha channel that WebM stores beside the picture.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_KEY_FRAMES_IN_A_ROW = 25  # where every frame is a key frame, only one of so many is decoded


class Scan(NamedTuple):
    sizes: list[FrameSize]
    """In the order in which they first appear."""
    seconds: float
    transparent: bool


def scan(path: Path) -> Scan:
    """A size changes only at a key frame, so others are decoded only if the video may be transparent.

    Damage is stepped over here, and reported when the video is read in earnest.
    """
    sizes: dict[tuple[int, int], FrameSize] = {}
    with open_media(path) as container:
        stream = video_stream(container, path)
        decoder: Any = stream.codec_context
        tags = {name.lower(): value for name, value in stream.metadata.items()}
        stores_alpha_apart = tags.get("alpha_mode") == "1" and decoder.name in _ALPHA_DECODERS
        if stores_alpha_apart:
            decoder = av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")
        every_frame = stores_alpha_apart or not stream.format or has_alpha(stream.format)
        start, end = math.inf, -math.inf
        for packet, is_sampled in _packets(container, stream):
            if packet.pts is not None:
                start, end = min(start, packet.pts), max(end, packet.pts + (packet.duration or 0))
            if not (every_frame or is_sampled):
                continue
            with suppress(av.InvalidDataError, av.ArgumentError, av.EOFError):
                frames = decoder.decode(packet if packet.size else None)
                # The decoder's own size is that of the packet, whose frame may come out later.
                aspect = stream.sample_aspect_ratio if not sizes else decoder.sample_aspect_ratio
                size = decoder.width, decoder.height
                if all(size):
                    sizes.setdefault(size, FrameSize(*size, aspect or Fraction(1)))
                if every_frame and any(map(is_transparent, frames)):
                    return Scan(list(sizes.values()), 0.0, transparent=True)
        seconds = float(max(end - start, 0) * (stream.time_base or 0))
    return Scan(list(sizes.values()), seconds, transparent=False)


def _packets(container: Any, stream: Any) -> Iterator[tuple[av.Packet, bool]]:
    """Yield each packet, and whether it is a key frame that is worth decoding."""
    in_a_row = 0
    with suppress(av.FFmpegError):
        for packet in container.demux(stream):
            heartbeat()
            yield packet, packet.is_keyframe and in_a_row % _KEY_FRAMES_IN_A_ROW == 0
            in_a_row = in_a_row + 1 if packet.is_keyframe else 0
