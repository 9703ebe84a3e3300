"""Opening users' media files, and getting frames out of them."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import cv2
from av.container import InputContainer

from pipelines.errors import UnusableFile

_BAD_PACKETS_TOLERATED = 25  # about a second


def thread_budget() -> int:
    """Threads for a codec: all cores, or as many as a Ray worker has limited OpenCV to."""
    return min(cv2.getNumThreads(), 16)


@contextmanager
def open_media(path: Path) -> Iterator[InputContainer]:
    # A playlist under a video's name must not make the decoder fetch addresses,
    # and a `%d` in a picture's name is not a pattern.
    options = {"protocol_whitelist": "file", "pattern_type": "none"}
    try:
        container = av.open(str(path.absolute()), container_options=options, metadata_errors="replace")
    except (av.FFmpegError, OSError) as error:
        raise UnusableFile(str(path), "not readable as video or sound", error.strerror or "") from error
    with container:
        yield container


def decoded_frames(container: InputContainer, stream: Any, path: Path) -> Generator[Any, None, None]:
    """A stream's frames. Like a player, this steps over a few bad packets, such as stray tags."""
    kind = "video" if stream.type == "video" else "sound"
    reached, bad_packets = None, 0

    def damaged() -> UnusableFile:
        return UnusableFile(str(path), f"{kind} is damaged", f"breaks at {reached or 0:.2f} s")

    try:
        for packet in container.demux(stream):
            if packet.is_corrupt and stream.frames:  # the file ends before its index does
                raise damaged()
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                bad_packets += reached is not None  # a capture may begin anywhere
                if bad_packets > _BAD_PACKETS_TOLERATED:
                    raise
                continue
            for frame in frames:
                reached = frame.time or reached or 0.0
                yield frame
    except av.FFmpegError as error:
        raise damaged() from error
