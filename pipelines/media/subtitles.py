"""Carrying a source's subtitles and chapters into a new file."""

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
_LABELS = ("language", "title")
# What each container takes as it is. Other text is converted to the first.
_COPIED = {
    "mp4": ("mov_text",),
    "mov": ("mov_text",),
    "matroska": ("ass", "subrip", "webvtt", "dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle"),
}


def refuse_unkeepable_subtitles(video: Video, format: str) -> None:
    with open_media(video.path) as container:
        for stream in container.streams.subtitles:
            if _codec(stream) in _COPIED[format] or (stream.codec_context and stream.codec.text_sub):
                continue
            advice = "write an .mkv, or " if _codec(stream) in _COPIED["matroska"] else ""
            raise UnusableFile(
                str(video.path),
                "has subtitles that the output cannot hold",
                f"{_codec(stream)}: {advice}leave them out with --no-subtitles",
            )


class _Cue(NamedTuple):
    """Its times are the output's, in milliseconds."""

    start: int
    end: int
    packet: Any


class Subtitles:
    """All subtitle tracks, moved to the output's clock and ending with it."""

    def __init__(self, source: InputContainer, target: OutputContainer, start: float, end: float) -> None:
        self._target = target
        self._packets: list[Any] = []
        copied, streams = _COPIED[target.format.name], list(source.streams.subtitles)
        cues = list(_cues(source, start, end)) if streams else []
        for stream in streams:
            own = [cue for cue in cues if cue.packet.stream is stream]
            if _codec(stream) in copied:
                new: Any = target.add_stream_from_template(stream, opaque=True)
            else:
                stream.codec_context.open()
                new = target.add_stream(copied[0], time_base=_MILLISECOND)
                new.codec_context.subtitle_header = stream.codec_context.subtitle_header
                own = list(_converted(own, new))
            new.metadata.update({key: stream.metadata[key] for key in _LABELS if key in stream.metadata})
            new.disposition = stream.disposition
            for first, last, packet in own:
                packet.stream, packet.time_base = new, _MILLISECOND
                packet.pts, packet.dts, packet.duration = first, first, last - first
                self._packets.append(packet)
        self._packets.sort(key=lambda packet: packet.pts)
        self._packets.reverse()
        if target.format.name == "matroska":
            for font in source.streams.attachments:
                target.add_attachment(font.name or "", font.mimetype or "", font.data)

    def fill_to(self, time: Fraction) -> None:
        while self._packets and self._packets[-1].pts * _MILLISECOND < time:
            self._target.mux(self._packets.pop())


def _cues(source: InputContainer, start: float, end: float) -> Iterator[_Cue]:
    for packet in source.demux(list(source.streams.subtitles)):
        if packet.pts is not None:
            first = packet.pts * packet.time_base - start
            last = min(first + (packet.duration or 0) * packet.time_base, end)
            if last >= 0 and first < end:
                yield _Cue(round(1000 * max(first, 0)), round(1000 * last), packet)


def _converted(cues: list[_Cue], target: Any) -> Iterator[_Cue]:
    """An MP4 shows one cue at a time, so those that overlap are cut up and joined."""
    decoded = [(cue, line.ass) for cue in cues for line in cue.packet.decode()]
    edges = sorted({edge for cue, _ in decoded for edge in (cue.start, cue.end)})
    shown: list[list[bytes]] = [[] for _ in edges]
    for cue, line in decoded:
        for lines in shown[bisect_left(edges, cue.start) : bisect_left(edges, cue.end)]:
            lines.append(line)
    for (start, end), lines in zip(pairwise(edges), shown, strict=False):
        if lines:
            # A line of ASS has eight fields before its text.
            text = rb"\N".join([lines[0], *(line.split(b",", 8)[8] for line in lines[1:])])
            yield _Cue(
                start, end, target.codec_context.encode_subtitle(SubtitleSet.create(text, 0, end - start))
            )


def copy_chapters(source: InputContainer, target: OutputContainer, start: float, end: float) -> None:
    chapters = source.chapters()
    for chapter in chapters:
        tick, chapter["time_base"] = chapter["time_base"] or _MILLISECOND, _MILLISECOND
        chapter["start"], chapter["end"] = (
            round(1000 * min(max(time * tick - start, 0), end)) for time in (chapter["start"], chapter["end"])
        )
    target.set_chapters([chapter for chapter in chapters if chapter["start"] < round(1000 * end)])


def _codec(stream: Any) -> str:
    return str(stream.codec.canonical_name) if stream.codec_context else "an unknown format"
