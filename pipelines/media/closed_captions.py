"""Closed captions (CEA-608 and CEA-708), which are stored inside the video stream, a few bytes per frame.

PyAV cannot hand captions to an encoder. So they are inserted into each encoded packet afterwards, as
SEI (supplemental enhancement information) units in the form that ATSC A/53 defines.
"""

import re

import av
from av.sidedata.sidedata import SideDataContainer

_DECODERS_WITH_CAPTIONS = ("h264", "hevc", "mpeg2video", "av1", "libdav1d")
_SEI_HEADERS = {"libx264": b"\x06", "libx265": b"\x4e\x01"}
_SEI_REGISTERED_USER_DATA = 4
_ATSC_CAPTIONS_PREFIX = b"\xb5\x00\x31GA94\x03"  # the country, provider and type codes
_MAX_CAPTION_BYTES_PER_UNIT = 3 * 31
_START_CODE = re.compile(rb"\x00?\x00\x00\x01(.)", re.DOTALL)  # the group is the unit's first byte


def read_captions(frame: av.VideoFrame, codec: str) -> bytes:
    """Return a decoded frame's caption data, which comes in triplets of bytes, or `b""` if it has none."""
    # The frame's own `side_data` would refer back to the frame, and so keep it in memory.
    data = SideDataContainer(frame).get("A53_CC") if codec in _DECODERS_WITH_CAPTIONS else None  # type: ignore[call-arg]
    return bytes(data) if data else b""


def can_carry_captions(encoder: str) -> bool:
    """Return whether `insert_captions` can handle the packets of this FFmpeg encoder."""
    return encoder in _SEI_HEADERS


def insert_captions(packet: av.Packet, captions: bytes, encoder: str) -> av.Packet:
    """Return a copy of an encoded frame, with the captions in front of its first slice."""
    content = bytes(packet)
    units = b"".join(
        _sei_unit(captions[start : start + _MAX_CAPTION_BYTES_PER_UNIT], encoder)
        for start in range(0, len(captions), _MAX_CAPTION_BYTES_PER_UNIT)
    )
    first_slice = next(
        code.start() for code in _START_CODE.finditer(content) if _is_slice(code[1][0], encoder)
    )
    copy = av.Packet(content[:first_slice] + units + content[first_slice:])
    for name in ("stream", "time_base", "pts", "dts", "duration", "is_keyframe"):
        setattr(copy, name, getattr(packet, name))
    return copy


def _is_slice(header: int, encoder: str) -> bool:
    """Return whether the unit that begins with this byte holds pixels, by its type in H.264 or HEVC."""
    return 1 <= (header & 0x1F) <= 5 if encoder == "libx264" else ((header >> 1) & 0x3F) < 32


def _sei_unit(triplets: bytes, encoder: str) -> bytes:
    message = _ATSC_CAPTIONS_PREFIX + bytes([0x40 | len(triplets) // 3, 0xFF]) + triplets + b"\xff"
    payload = bytes([_SEI_REGISTERED_USER_DATA, len(message)]) + message + b"\x80"
    # Two zeros before a small byte would look like the start of another unit.
    escaped = re.sub(rb"\x00\x00(?=[\x00-\x03])", b"\0\0\3", payload)
    return b"\x00\x00\x00\x01" + _SEI_HEADERS[encoder] + escaped
