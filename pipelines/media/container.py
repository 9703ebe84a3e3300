"""Opening users' media files, and getting frames out of them."""

import errno
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import av
import cv2
from av.container import InputContainer
from av.stream import Disposition

from pipelines.errors import UnusableFile
from pipelines.utils.progress import heartbeat

_BAD_PACKETS_TOLERATED = 25  # about a second
# Containers misstate their length a little; a file that falls further short was cut off.
_MISSING_SECONDS_TOLERATED, _MISSING_SOUND_TOLERATED = 1.0, 0.3

_SHORTAGES = (errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ESTALE)

Stream = TypeVar("Stream", av.VideoStream, av.AudioStream)
OnDamage = Callable[[float], None]
"""Is told the time, on the file's clock, of each fault."""


def thread_budget() -> int:
    """Threads for a codec: all cores, or as many as a Ray worker has limited OpenCV to."""
    return min(cv2.getNumThreads(), 16)


@contextmanager
def open_media(
    path: Path, file: BinaryIO | None = None, options: Mapping[str, str] | None = None
) -> Iterator[InputContainer]:
    # A playlist under a video's name must not make the decoder fetch addresses,
    # and a `%d` in a picture's name is not a pattern.
    options = {"protocol_whitelist": "file", "pattern_type": "none", **(options or {})}
    try:
        container = av.open(
            file or str(path.absolute()), "r", container_options=options, metadata_errors="replace"
        )
    except (av.FFmpegError, OSError) as error:
        _raise_if_not_the_files_fault(error)
        cause = "it is empty" if path.is_file() and not path.stat().st_size else error.strerror or ""
        raise UnusableFile(str(path), "not readable as video or sound", cause) from error
    with container:
        yield container


def moving_streams(container: InputContainer) -> list[av.VideoStream]:
    """Video streams that are not cover art."""
    return [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]


def video_stream(container: InputContainer, path: Path) -> av.VideoStream:
    if not (streams := moving_streams(container)):
        raise UnusableFile(str(path), "has no video")
    if streams[0].disposition & Disposition.dependent:
        raise UnusableFile(str(path), "is a picture in tiles, as phones save HEIC", "export it as JPEG")
    return default_stream(streams)


def default_stream(streams: Sequence[Stream]) -> Stream:
    """Return the one that a player would choose: that which is marked as default, or else the first."""
    return next((stream for stream in streams if stream.disposition & Disposition.default), streams[0])


def _raise_if_not_the_files_fault(error: av.FFmpegError | OSError) -> None:
    if error.errno in _SHORTAGES:
        raise OSError(error.errno, error.strerror) from error


def stated_seconds(container: InputContainer, stream: Any) -> float:
    """How long a stream is said to be; zero if nothing is said."""
    return float((stream.duration or 0) * (stream.time_base or 0)) or (container.duration or 0) / av.time_base


def decoded_frames(
    container: InputContainer, stream: Any, path: Path, on_damage: OnDamage | None = None
) -> Generator[Any, None, None]:
    """A stream's frames. Like a player, this steps over a few bad packets, such as stray tags.

    With `on_damage`, no damage is an error: whatever can be decoded is.
    """
    kind = "video" if stream.type == "video" else "sound"
    reached, bad_packets, end, ends_in_a_bad_packet = None, 0, 0.0, False

    def damaged(at: float, fatal: bool = True, detail: str = "") -> None:
        if on_damage:
            on_damage(at)
        elif fatal:
            raise UnusableFile(str(path), f"{kind} is damaged", f"breaks at {reached or 0:.2f} s{detail}")

    promised, witnesses = _promised_end(container, stream)
    try:
        for packet in container.demux(witnesses):
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not stream:
                continue
            heartbeat()
            at = end if stamp is None else float(stamp * packet.time_base)
            if packet.is_corrupt:
                damaged(at, fatal=bool(stream.frames))  # the file ends before its index does
            try:
                frames: list[Any] = packet.decode()
            except av.FFmpegError as error:
                _raise_if_not_the_files_fault(error)
                ends_in_a_bad_packet = True
                bad_packets += reached is not None  # a capture may begin anywhere
                damaged(
                    at, bad_packets > _BAD_PACKETS_TOLERATED or not isinstance(error, av.InvalidDataError)
                )
                continue
            for frame in frames:
                ends_in_a_bad_packet = False
                reached = frame.time or reached or 0.0
                if frame.is_corrupt:
                    damaged(reached, fatal=False)
                yield frame
    except av.FFmpegError as error:
        _raise_if_not_the_files_fault(error)
        damaged(end)
    if container.format.name == "flac" and ends_in_a_bad_packet:
        promised = stated_seconds(container, stream)  # a copy that was trimmed states the old length too
    tolerated = _MISSING_SECONDS_TOLERATED if container.streams.video else _MISSING_SOUND_TOLERATED
    if promised - end > tolerated:
        damaged(end, detail=f" of {promised:.2f} s")


def _promised_end(container: InputContainer, stream: Any) -> tuple[float, list[Any]]:
    """A time that one of these streams must reach. Many formats only guess it, and so promise nothing."""
    if container.format.name in ("matroska,webm", "flv"):
        return (container.duration or 0) / av.time_base, list(container.streams)
    if container.format.name == "avi" and stream.type == "video":
        return float(stream.frames * stream.time_base), [stream]
    return stated_seconds(container, stream) if stream.frames else 0.0, [stream]
