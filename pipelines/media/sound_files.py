"""The headers of WAV, AIFF and MP3 files. FFmpeg does not check what they say of a file's length."""

import os
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

# A program that writes to a pipe cannot know the length, and states none or about 2 or 4 GB.
_UNKNOWN_LENGTHS = (range(1), range(0x7F00_0000, 0x8000_1000), range(0xFFFF_0000, 2**32))
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_BYTES_TOLERATED = 2048  # for padding and small tags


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
    share_present: float = 1.0
    """Under 1 if the file ends before its last part does."""


def framing_of(path: Path, format: str) -> Framing:
    """`format` is FFmpeg's name for the file's."""
    with path.open("rb") as file:
        size = path.stat().st_size
        if format == "wav":
            return _wav_framing(file, size)
        stated = {"aiff": _aiff_length, "mp3": _mp3_length}.get(format, lambda _: 0)(file)
    return Framing([Part()], _share_present(size, stated))


def add_comment(wav: Path, comment: str) -> None:
    """Give a WAV file a comment tag, which Python's `wave` cannot write."""
    text = comment.encode() + b"\0" * (2 - len(comment.encode()) % 2)
    with wav.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        file.write(struct.pack("<4sI4s4sI", b"LIST", 12 + len(text), b"INFO", b"ICMT", len(text)) + text)
        length = file.tell() - 8
        file.seek(4)
        file.write(struct.pack("<I", length))


def _share_present(present: int, stated: int) -> float:
    is_known = not any(stated in lengths for lengths in _UNKNOWN_LENGTHS)
    return present / stated if is_known and stated - present > _BYTES_TOLERATED else 1.0


def _wav_framing(file: BinaryIO, size: int) -> Framing:
    parts, at, samples_end = [Part()], 12, 0
    while at + 8 <= size:
        file.seek(at)
        head = file.read(12)
        name, length = struct.unpack_from("<4sI", head)
        if name in (b"RIFF", b"RF64") and head[8:] == b"WAVE":
            parts.append(Part(at))
            at += 12
            continue
        if name == b"data":
            if any(length in lengths for lengths in _UNKNOWN_LENGTHS):
                break
            if (share := _share_present(size - at - 8, length)) < 1:
                return Framing(parts, share)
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


def _aiff_length(file: BinaryIO) -> int:
    length = int.from_bytes(file.read(8)[4:])
    return length and length + 8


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
