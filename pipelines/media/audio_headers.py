"""Checking a sound file against the length that its headers state, which FFmpeg does not do."""

import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pipelines.errors import UnusableFile

# A program that writes to a pipe cannot know the length, and states none, about 2 or 4 GB, or the most.
_UNKNOWN_LENGTHS = (
    range(1),
    range(0x7F00_0000, 0x8000_1000),
    range(0xFFFF_0000, 2**32 + 2**16),
    range(2**62, 2**65),
)
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_BYTES_TOLERATED = 2048  # for padding and small tags
_LARGEST_OGG_PAGE = 2**16


class Part(NamedTuple):
    """One of the recordings in a file. `cat` joins WAV files with their headers."""

    offset: int = 0
    outlasts_header: bool = False
    """Its samples go on past the stated length, as when a recorder stopped before it had updated that."""

    @property
    def options(self) -> dict[str, str]:
        """What makes FFmpeg read just this part, and all of it."""
        options = {"skip_initial_bytes": self.offset, "ignore_length": int(self.outlasts_header)}
        return {name: str(value) for name, value in options.items() if value}


class Framing(NamedTuple):
    parts: list[Part]
    is_cut_off: bool = False


def framing_of(path: Path, format: str) -> Framing:
    """`format` is FFmpeg's name for the file's. Joined files that cannot be read as one are refused."""
    with path.open("rb") as file:
        size, format = path.stat().st_size, format.partition(",")[0]
        if format == "wav":
            return _wav_framing(file, size)
        if format == "ogg":
            return Framing([Part()], _ends_within_an_ogg_page(file, size))
        if format not in _STATED_LENGTHS:
            return Framing([Part()])
        stated = _STATED_LENGTHS[format](file)
        file.seek(min(stated, size))
        following = file.read(8)
    if stated and (following[:4] in (b"FORM", b"riff", b".snd") or following[4:] == b"ftyp"):
        raise UnusableFile(str(path), "is several files joined together", "join them with a sound editor")
    return Framing([Part()], _falls_short(size, stated))


def _is_known(length: int) -> bool:
    return not any(length in lengths for lengths in _UNKNOWN_LENGTHS)


def _falls_short(present: int, stated: int) -> bool:
    return _is_known(stated) and stated - present > _BYTES_TOLERATED


def _wav_framing(file: BinaryIO, size: int) -> Framing:
    parts, at, samples_end, long_length = [Part()], 12, 0, 0
    while at + 8 <= size:
        file.seek(at)
        head = file.read(24)
        name, length = struct.unpack_from("<4sI", head)
        if name in (b"RIFF", b"RF64") and head[8:12] == b"WAVE":
            parts.append(Part(at))
            at += 12
            continue
        if name == b"ds64":  # RF64 states the length of its samples here
            long_length = int.from_bytes(head[16:], "little")
        elif name == b"data":
            length, long_length = long_length or length, 0
            if not _is_known(length) or _falls_short(size - at - 8, length):
                return Framing(parts, is_cut_off=_is_known(length))
            samples_end = at + 8 + length
        elif not name.replace(b" ", b"").replace(b"_", b"").isalnum() or at + 8 + length > size:
            if at - samples_end <= 1 and size - at > _BYTES_TOLERATED and not head.startswith(_TAGS):
                parts[-1] = parts[-1]._replace(outlasts_header=_is_sound(file, at))
            break
        at += 8 + length
        file.seek(at)
        at += length % 2 and file.read(1) == b"\0"  # not every writer pads a chunk as it should
    return Framing(parts)


def _is_sound(file: BinaryIO, at: int) -> bool:
    """Some recorders reserve space, which stays empty."""
    file.seek(at)
    return any(file.read(2**20))


def _ends_within_an_ogg_page(file: BinaryIO, size: int) -> bool:
    file.seek(max(size - _LARGEST_OGG_PAGE, 0))
    tail = file.read()
    page = tail[max(tail.rfind(b"OggS\0"), 0) :]
    if not page.startswith(b"OggS") or len(page) < 27:
        return page.startswith(b"OggS")
    segments = page[26]
    return len(page) < 27 + segments + sum(page[27 : 27 + segments])


def _aiff_length(file: BinaryIO) -> int:
    length = int.from_bytes(file.read(8)[4:])
    return length and length + 8


def _au_length(file: BinaryIO) -> int:
    start, length = struct.unpack(">4xII", file.read(12))
    return length and start + length


def _mp3_length(file: BinaryIO) -> int:
    """Most encoders state the numbers of frames and of bytes in the first frame, after any ID3 tag."""
    head, start = file.read(10), 0
    if head.startswith(b"ID3"):
        start = 10 + sum(byte << 7 * (3 - place) for place, byte in enumerate(head[6:]))
    file.seek(start)
    frame = file.read(64)
    at = max(frame.find(b"Xing"), frame.find(b"Info"))
    if not 0 < at <= len(frame) - 16:
        return 0
    flags, _, length = struct.unpack_from(">III", frame, at + 4)
    return start + length if flags & 3 == 3 else 0


def _mp4_length(file: BinaryIO) -> int:
    """Follow the boxes to their end, or to the start of a second file. Cameras append other things too."""
    at, has_index = 0, False
    while len(head := file.read(16)) >= 8 and head[4:8].isalnum():
        length, name = struct.unpack_from(">I4s", head)
        length = int.from_bytes(head[8:]) if length == 1 else length
        if length < 8 or (name == b"ftyp" and has_index) or name not in _MP4_BOXES:
            break
        at, has_index = at + length, has_index or name == b"moov"
        file.seek(min(at, os.fstat(file.fileno()).st_size))
    return at


_MP4_BOXES = (
    b"ftyp",
    b"moov",
    b"mdat",
    b"moof",
    b"mfra",
    b"sidx",
    b"styp",
    b"free",
    b"skip",
    b"wide",
    b"uuid",
)
_STATED_LENGTHS: dict[str, Callable[[BinaryIO], int]] = {
    "aiff": _aiff_length,
    "au": _au_length,
    "mov": _mp4_length,
    "mp3": _mp3_length,
    "w64": lambda file: int.from_bytes(file.read(24)[16:], "little"),
}
