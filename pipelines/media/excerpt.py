"""The beginning of a video, without encoding it again."""

import io
from typing import BinaryIO

import av


def opening_seconds(file: BinaryIO, seconds: float) -> bytes:
    """From an MP4 that lipsync wrote, and with its tags, so that it is still marked as synthetic."""
    buffer = io.BytesIO()
    with av.open(file, "r", format="mp4") as source, av.open(buffer, "w", format="mp4") as target:
        target.metadata.update(source.metadata)
        streams = [source.streams.video[0], source.streams.audio[0]]
        copies = {stream.index: target.add_stream_from_template(stream, opaque=True) for stream in streams}
        for packet in source.demux(streams):
            if packet.dts is None:
                continue
            if packet.dts * packet.time_base > seconds + 1:
                break
            if packet.dts * packet.time_base < seconds:
                packet.stream = copies[packet.stream.index]
                target.mux(packet)
    return buffer.getvalue()
