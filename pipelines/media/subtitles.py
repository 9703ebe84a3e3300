"""Copying a source's subtitle tracks and chapters into an output.

Throughout, `start` is the time on the source's clock at which the output begins, and `end` is the duration
of the output. Both are in seconds.
"""

from bisect import bisect_left
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

from av.container import InputContainer, OutputContainer
from av.subtitles.subtitle import SubtitleSet

from pipelines.errors import UnusableFile
from pipelines.media.container import open_media
from pipelines.media.video import Video

_MILLISECOND = Fraction(1, 1000)
_COPIED_STREAM_TAGS = ("language", "title")
# The subtitle codecs that each container holds as they are. Other text is converted to the first of them.
_SUPPORTED_CODECS = {
    "mp4": ("mov_text",),
    "mov": ("mov_text",),
    "matroska": ("ass", "subrip", "webvtt", "dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle"),
}


def check_subtitles_fit(video: Video, format: str) -> None:
    """Refuse a video with subtitles that can neither be copied into this container nor converted as text."""
    with open_media(video.path) as container:
        for stream in container.streams.subtitles:
            codec = _codec_name(stream)
            if codec in _SUPPORTED_CODECS[format] or (stream.codec_context and stream.codec.text_sub):
                continue
            advice = "write an .mkv, or " if codec in _SUPPORTED_CODECS["matroska"] else ""
            raise UnusableFile(
                str(video.path),
                "has subtitles that the output cannot hold",
                f"{codec}: {advice}leave them out with --no-subtitles",
            )


class _TimedPacket(NamedTuple):
    """A subtitle packet, with its times on the output's clock."""

    start_ms: int
    end_ms: int
    packet: Any


class SubtitleWriter:
    """Adds all of a source's subtitle tracks to an output, and writes their packets as the video advances."""

    def __init__(self, source: InputContainer, target: OutputContainer, start: float, end: float) -> None:
        self._target = target
        self._pending: list[Any] = []
        supported = _SUPPORTED_CODECS[target.format.name]
        all_cues = list(_read_packets(source, start, end)) if source.streams.subtitles else []
        for stream in source.streams.subtitles:
            cues = [cue for cue in all_cues if cue.packet.stream is stream]
            if _codec_name(stream) in supported:
                copy: Any = target.add_stream_from_template(stream, opaque=True)
            else:
                stream.codec_context.open()
                copy = target.add_stream(supported[0], time_base=_MILLISECOND)
                copy.codec_context.subtitle_header = stream.codec_context.subtitle_header
                cues = list(_convert_text(cues, copy))
            copy.metadata.update(
                {key: stream.metadata[key] for key in _COPIED_STREAM_TAGS if key in stream.metadata}
            )
            copy.disposition = stream.disposition
            for start_ms, end_ms, packet in cues:
                packet.stream, packet.time_base = copy, _MILLISECOND
                packet.pts, packet.dts, packet.duration = start_ms, start_ms, end_ms - start_ms
                self._pending.append(packet)
        # The earliest comes last, to be popped. Packets with equal times are written in their own order.
        self._pending = sorted(self._pending, key=lambda packet: packet.pts)[::-1]
        if target.format.name == "matroska":
            for font in source.streams.attachments:
                target.add_attachment(font.name or "", font.mimetype or "", font.data)

    def write_until(self, time: Fraction) -> None:
        """Write the packets that start before this time in seconds."""
        while self._pending and self._pending[-1].pts * _MILLISECOND < time:
            self._target.mux(self._pending.pop())


def _read_packets(source: InputContainer, start: float, end: float) -> Iterator[_TimedPacket]:
    for packet in source.demux(list(source.streams.subtitles)):
        if packet.pts is not None:
            cue_start = packet.pts * packet.time_base - start
            cue_end = min(cue_start + (packet.duration or 0) * packet.time_base, end)
            if cue_end >= 0 and cue_start < end:
                yield _TimedPacket(round(1000 * max(cue_start, 0)), round(1000 * cue_end), packet)


def _convert_text(cues: list[_TimedPacket], stream: Any) -> Iterator[_TimedPacket]:
    """Encode text cues for another stream.

    An MP4 shows one cue at a time. So time is cut at every start and end, and each interval gets one cue
    with all the lines that are shown during it.
    """
    decoded = [(cue, line.ass) for cue in cues for line in cue.packet.decode()]
    edges = sorted({edge for cue, _ in decoded for edge in (cue.start_ms, cue.end_ms)})
    lines_by_interval: list[list[bytes]] = [[] for _ in edges]
    for cue, line in decoded:
        for lines in lines_by_interval[bisect_left(edges, cue.start_ms) : bisect_left(edges, cue.end_ms)]:
            lines.append(line)
    for (start_ms, end_ms), lines in zip(pairwise(edges), lines_by_interval, strict=False):
        if lines:
            # A line of ASS has eight fields before its text.
            text = rb"\N".join([lines[0], *(line.split(b",", 8)[8] for line in lines[1:])])
            packet = stream.codec_context.encode_subtitle(SubtitleSet.create(text, 0, end_ms - start_ms))
            yield _TimedPacket(start_ms, end_ms, packet)


def copy_chapters(source: InputContainer, target: OutputContainer, start: float, end: float) -> None:
    """Copy the chapters that begin before the output ends, with their times moved to the output's clock."""
    chapters = source.chapters()
    for chapter in chapters:
        time_base = chapter["time_base"] or _MILLISECOND
        chapter["time_base"] = _MILLISECOND
        chapter["start"], chapter["end"] = (
            round(1000 * min(max(ticks * time_base - start, 0), end))
            for ticks in (chapter["start"], chapter["end"])
        )
    target.set_chapters([chapter for chapter in chapters if chapter["start"] < round(1000 * end)])


def _codec_name(stream: Any) -> str:
    return str(stream.codec.canonical_name) if stream.codec_context else "an unknown format"
