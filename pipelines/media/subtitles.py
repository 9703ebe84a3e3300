"""Carrying a source's subtitles and chapters into a new file."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, cast

from av.container import InputContainer, OutputContainer
from av.subtitles.stream import SubtitleStream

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


class Subtitles:
    """All subtitle tracks, moved to the output's clock and ending with it."""

    def __init__(self, source: InputContainer, target: OutputContainer, start: float, end: float) -> None:
        self._target, self._start, self._end = target, start, end
        copied = _COPIED[target.format.name]
        self._streams: dict[int, Any] = {}
        for stream in source.streams.subtitles:
            if _codec(stream) in copied:
                new: Any = target.add_stream_from_template(stream, opaque=True)
            else:
                stream.codec_context.open()
                new = target.add_stream(copied[0], time_base=_MILLISECOND)
                new.codec_context.subtitle_header = stream.codec_context.subtitle_header
            new.metadata.update({key: stream.metadata[key] for key in _LABELS if key in stream.metadata})
            new.disposition = stream.disposition
            self._streams[stream.index] = new
        if target.format.name == "matroska":
            for font in source.streams.attachments:
                target.add_attachment(font.name or "", font.mimetype or "", font.data)
        self._packets = self._converted(source, copied) if self._streams else iter(())
        self._next = next(self._packets, None)

    def fill_to(self, time: Fraction) -> None:
        while self._next is not None and self._next.pts * self._next.time_base < time:
            self._target.mux(self._next)
            self._next = next(self._packets, None)

    def _converted(self, source: InputContainer, copied: tuple[str, ...]) -> Iterator[Any]:
        for packet in source.demux(list(source.streams.subtitles)):
            if packet.pts is None:
                continue
            stream, tick = cast(SubtitleStream, packet.stream), packet.time_base
            start = packet.pts - round(self._start / tick)
            end = min(start + (packet.duration or 0), round(self._end / tick))
            if end < 0:
                continue
            new = self._streams[stream.index]
            if _codec(stream) not in copied:
                if not (lines := stream.decode2(packet)):
                    continue
                packet = new.codec_context.encode_subtitle(lines)
            packet.stream, packet.time_base = new, tick
            packet.pts = packet.dts = max(start, 0)
            packet.duration = end - max(start, 0)
            yield packet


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
