"""Closed captions (CEA-608 and CEA-708), which travel inside the video stream, a few bytes to a frame."""

import re

import av
from av.sidedata.sidedata import SideDataContainer

_CARRYING_CODECS = ("h264", "hevc", "mpeg2video", "av1", "libdav1d")
# The header of a unit of supplemental information, by encoder.
_SEI_HEADERS = {"libx264": b"\x06", "libx265": b"\x4e\x01"}
_ATSC_CAPTIONS = b"\xb5\x00\x31GA94\x03"  # the country, provider and type codes of ATSC A/53
_REGISTERED_USER_DATA, _MOST_TRIPLETS = 4, 31
_START_CODE = re.compile(rb"\x00?\x00\x00\x01(.)", re.DOTALL)


def captions_of(frame: av.VideoFrame, codec: str) -> bytes:
    """Return a frame's caption data, which comes in triplets of bytes."""
    # The frame's own `side_data` would refer back to it, and so keep it in memory.
    data = SideDataContainer(frame).get("A53_CC") if codec in _CARRYING_CODECS else None  # type: ignore[call-arg]
    return bytes(data) if data else b""


def can_carry_captions(encoder: str) -> bool:
    return encoder in _SEI_HEADERS


def with_captions(packet: av.Packet, captions: bytes, encoder: str) -> av.Packet:
    """Return a copy of an encoded frame with its captions. PyAV has no way to hand them to the encoder."""
    content, step = bytes(packet), 3 * _MOST_TRIPLETS
    units = b"".join(_unit(captions[at : at + step], encoder) for at in range(0, len(captions), step))
    first_slice = next(each for each in _START_CODE.finditer(content) if _is_slice(each[1][0], encoder))
    new = av.Packet(content[: first_slice.start()] + units + content[first_slice.start() :])
    for name in ("stream", "time_base", "pts", "dts", "duration", "is_keyframe"):
        setattr(new, name, getattr(packet, name))
    return new


def _is_slice(header: int, encoder: str) -> bool:
    return 1 <= header & 0x1F <= 5 if encoder == "libx264" else header >> 1 & 0x3F < 32


def _unit(triplets: bytes, encoder: str) -> bytes:
    message = _ATSC_CAPTIONS + bytes([0x40 | len(triplets) // 3, 0xFF]) + triplets + b"\xff"
    payload = bytes([_REGISTERED_USER_DATA, len(message)]) + message + b"\x80"
    # Two zeros before a small byte would look like the start of another unit.
    return (
        b"\x00\x00\x00\x01" + _SEI_HEADERS[encoder] + re.sub(rb"\x00\x00(?=[\x00-\x03])", b"\0\0\3", payload)
    )
