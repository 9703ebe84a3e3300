"""Checking an audio file against the length that its headers state, which FFmpeg does not do.

Without this, a file that was cut off, or several files that were joined with `cat`, would silently give
only some of their audio. All lengths here are in bytes.
"""

import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pipelines.errors import UnusableFile

# A program that writes to a pipe cannot know the length. It states zero, about 2 or 4 GB, or the maximum.
_PLACEHOLDER_LENGTHS = (
    range(1),
    range(0x7F00_0000, 0x8000_1000),
    range(0xFFFF_0000, 2**32 + 2**16),
    range(2**62, 2**65),
)
_TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX")
_TOLERANCE_BYTES = 2048  # for padding and small tags
_MAX_OGG_PAGE_BYTES = 2**16
_OGG_HEADER_BYTES = 27
_MP4_BOXES = b"ftyp moov mdat moof mfra sidx styp free skip wide uuid".split()


class EmbeddedRecording(NamedTuple):
    """One recording within a file. There are several if WAV files were joined along with their headers."""

    offset: int = 0
    outlasts_header: bool = False
    """Whether samples go on past the stated length, as when a recorder stopped before updating it."""

    @property
    def demuxer_options(self) -> dict[str, str]:
        """The options that make FFmpeg read this recording, and all of it."""
        options = {"skip_initial_bytes": self.offset, "ignore_length": int(self.outlasts_header)}
        return {name: str(value) for name, value in options.items() if value}


def check_headers(path: Path, format: str) -> tuple[list[EmbeddedRecording], bool]:
    """Return the recordings in a file, and whether the file is cut off.

    `format` is FFmpeg's name for the container. Joined files that cannot be read as one are refused.
    """
    size = path.stat().st_size
    format = format.partition(",")[0]
    with path.open("rb") as file:
        if format == "wav":
            return _check_wav(file, size)
        if format == "ogg":
            return [EmbeddedRecording()], _ends_within_ogg_page(file, size)
        if format not in _LENGTH_READERS:
            return [EmbeddedRecording()], False
        stated = _LENGTH_READERS[format](file)
        file.seek(min(stated, size))
        following = file.read(8)
    if stated and (following[:4] in (b"FORM", b"riff", b".snd") or following[4:] == b"ftyp"):
        raise UnusableFile(str(path), "is several files joined together", "join them with a sound editor")
    return [EmbeddedRecording()], _falls_short(size, stated)


def _is_placeholder(length: int) -> bool:
    return any(length in lengths for lengths in _PLACEHOLDER_LENGTHS)


def _falls_short(present: int, stated: int) -> bool:
    return not _is_placeholder(stated) and stated - present > _TOLERANCE_BYTES


def _check_wav(file: BinaryIO, size: int) -> tuple[list[EmbeddedRecording], bool]:
    """Walk through the chunks. Each has a name of 4 bytes and a length of 4 bytes before its content."""
    recordings = [EmbeddedRecording()]
    offset = 12
    samples_end = rf64_length = 0
    while offset + 8 <= size:
        file.seek(offset)
        header = file.read(24)
        name, length = struct.unpack_from("<4sI", header)
        if name in (b"RIFF", b"RF64") and header[8:12] == b"WAVE":
            recordings.append(EmbeddedRecording(offset))
            offset += 12
            continue
        if name == b"ds64":  # RF64 states the length of its samples here
            rf64_length = int.from_bytes(header[16:], "little")
        elif name == b"data":
            length = rf64_length or length
            rf64_length = 0
            if _is_placeholder(length) or _falls_short(size - offset - 8, length):
                return recordings, not _is_placeholder(length)
            samples_end = offset + 8 + length
        elif not name.replace(b" ", b"").replace(b"_", b"").isalnum() or offset + 8 + length > size:
            # This is no chunk. If it directly follows the samples, it may be more of them.
            is_tag = header.startswith(_TAG_SIGNATURES)
            if offset - samples_end <= 1 and size - offset > _TOLERANCE_BYTES and not is_tag:
                file.seek(offset)
                has_samples = any(file.read(2**20))  # some recorders reserve space, which stays empty
                recordings[-1] = recordings[-1]._replace(outlasts_header=has_samples)
            break
        offset += 8 + length
        file.seek(offset)
        if length % 2 and file.read(1) == b"\0":  # not every writer pads an odd chunk as it should
            offset += 1
    return recordings, False


def _ends_within_ogg_page(file: BinaryIO, size: int) -> bool:
    file.seek(max(size - _MAX_OGG_PAGE_BYTES, 0))
    tail = file.read()
    page = tail[max(tail.rfind(b"OggS\0"), 0) :]
    if not page.startswith(b"OggS") or len(page) < _OGG_HEADER_BYTES:
        return page.startswith(b"OggS")
    # The header ends with the number of segments, and a table of their lengths follows it.
    table_end = _OGG_HEADER_BYTES + page[_OGG_HEADER_BYTES - 1]
    return len(page) < table_end + sum(page[_OGG_HEADER_BYTES:table_end])


def _aiff_length(file: BinaryIO) -> int:
    length = int.from_bytes(file.read(8)[4:])
    return length + 8 if length else 0


def _au_length(file: BinaryIO) -> int:
    start, length = struct.unpack(">4xII", file.read(12))
    return start + length if length else 0


def _mp3_length(file: BinaryIO) -> int:
    """Read the Xing or Info header, which most encoders put in the first frame, after any ID3 tag."""
    header = file.read(10)
    start = 0
    if header.startswith(b"ID3"):  # its length is stored with 7 bits to a byte
        start = 10 + sum(byte << 7 * (3 - index) for index, byte in enumerate(header[6:]))
    file.seek(start)
    frame = file.read(64)
    offset = max(frame.find(b"Xing"), frame.find(b"Info"))
    if not 0 < offset <= len(frame) - 16:
        return 0
    flags, _, length = struct.unpack_from(">III", frame, offset + 4)
    return start + length if flags & 3 == 3 else 0  # the flags for "states its frames" and "states its bytes"


def _mp4_length(file: BinaryIO) -> int:
    """Follow the boxes to their end, or to the start of a second file. Cameras append other data too."""
    offset = 0
    has_index = False
    while len(header := file.read(16)) >= 8:
        length, name = struct.unpack_from(">I4s", header)
        if length == 1:  # a length of 64 bits follows the name
            length = int.from_bytes(header[8:])
        if length < 8 or (name == b"ftyp" and has_index) or name not in _MP4_BOXES:
            break
        offset += length
        has_index |= name == b"moov"
        file.seek(min(offset, os.fstat(file.fileno()).st_size))
    return offset


# Each returns the length that the whole file should have, or zero if the headers do not say.
_LENGTH_READERS: dict[str, Callable[[BinaryIO], int]] = {
    "aiff": _aiff_length,
    "au": _au_length,
    "mov": _mp4_length,
    "mp3": _mp3_length,
    "w64": lambda file: int.from_bytes(file.read(24)[16:], "little"),
}
