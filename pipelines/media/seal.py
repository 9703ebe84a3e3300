"""A few bytes at the end of a file, which say that lipsync wrote it and how long it was.

Players skip them as padding. Unlike a tag, they do not survive when another program writes the file again.
"""

import struct
from pathlib import Path

SEAL_BYTES = 16


def seal_for(size: int) -> bytes:
    return b"lipsync\0" + size.to_bytes(8)


def seal(path: Path, format: str) -> None:
    """Seal a finished file. `format` is mp4, mov, matroska or wav."""
    padding = {
        "matroska": bytes([0xEC, 0x80 | SEAL_BYTES]),
        "wav": struct.pack("<4sI", b"JUNK", SEAL_BYTES),
    }.get(format, struct.pack(">I4s", 8 + SEAL_BYTES, b"free"))
    size = path.stat().st_size + len(padding) + SEAL_BYTES
    with path.open("r+b") as file:
        if format == "wav":  # its header counts all that follows
            file.seek(4)
            file.write(struct.pack("<I", size - 8))
        file.seek(size - len(padding) - SEAL_BYTES)
        file.write(padding + seal_for(size))
