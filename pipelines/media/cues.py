"""Reading the timed lines of a SubRip, WebVTT or ASS file."""

import html
import io
import re
from itertools import pairwise
from operator import mul
from typing import Any, NamedTuple

import av

from pipelines import storage
from pipelines.errors import UnusableFile

SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")
# Hints for line breaks and for the direction of writing, which nobody sees or says.
UNSEEN = re.compile(r"[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")

# Looser than FFmpeg's, to notice the cues that it passes over. The second group is the text's first row.
_TIMES = re.compile(r"(?m)^(.*\d *--> *-?\d+:.*|\d+:\d+:[\d:.,]+ *[^\w\s]*> *\d+:\d.*)(?=\n(.*))")
# A row of spaces ends a cue, but for the one with which YouTube begins them.
_OPENING_SPACE = re.compile(r"(-->.*\n)[ \t]+\n(?=.*\S.*\n(?!.*-->))(?!NOTE\b|.*-->)")
_VOICE = re.compile(r"<v[ .][^<>]*>")
# Only the tags that these formats have: "x <y and y> z" is words.
_MARKUP = re.compile(
    r"<r[tp]>.*?(?:</r[tp]>|(?=</ruby>))|<\d[\d:.]+>|\{\\[^{}]*\}|\{/?[biu]\}"
    r"|</?(?:[bisu]|em|strong|c|ruby)(?:\.[^<>\s]*)?\s*>|</?(?:v|lang|font|span)(?:[ .][^<>]*)?>",
    re.IGNORECASE,
)
_ASS_OVERRIDES = re.compile(
    r"\{[^{}]*\\p[1-9][^{}]*\}.*?(?:\{[^{}]*\\p0[^{}]*\}|$)|\{[^{}]*\}"
)  # and drawings
_HARD_SPACE = re.compile(r"\\h")
_BREAK = re.compile(r"\n|\\[Nn]|<br\s*/?>")
_FLASH_SECONDS = 0.05
_HABIT = 8  # so many cues that do the same are a way of showing text, not chance


class SubtitleLine(NamedTuple):
    """Its times are in seconds."""

    start: float
    end: float
    text: str


class _Cue(NamedTuple):
    start: float
    end: float
    rows: list[str]


def read_lines(location: str) -> list[SubtitleLine]:
    """In order of time, as plain text. Two voices in one cue give two lines with the same times."""
    cues = _unrolled(_cues(location))
    lines = [SubtitleLine(start, end, " ".join(rows)) for start, end, rows in cues if rows]
    if not lines:
        raise UnusableFile(location, "no subtitles in it", "expected SubRip, WebVTT or ASS cues with text")
    return _one_at_a_time(lines)


def _cues(location: str) -> list[_Cue]:
    text = re.sub("[\0\ufeff]", "", storage.read_text(location))  # FFmpeg would stop at either
    text = re.sub(r"\r*\n|\r", "\n", text)
    text = _OPENING_SPACE.sub(r"\1", text + "\n")
    content = "".join(row.strip() + "\n" for row in text.strip().split("\n"))
    if re.search(r"(?im)^\[(?:Script Info|Events)\]$", content):
        return _ass_cues(location, content)
    format = "webvtt" if content.startswith("WEBVTT") else "srt"
    packets = _packets(content, format)
    _refuse_unread(location, content, {packet.pts for packet in packets if packet.duration >= 0})
    return [
        _Cue(packet.pts / 1000, (packet.pts + packet.duration) / 1000, _plain(voice))
        for packet in packets
        for voice in _voices(bytes(packet).decode())
    ]


def _packets(content: str, format: str) -> list[Any]:
    with av.open(io.BytesIO(content.encode()), "r", format=format) as file:
        return [packet for packet in file.demux() if packet.pts is not None]


def _ass_cues(location: str, content: str) -> list[_Cue]:
    packets = _packets(content, "ass")
    if len(packets) < len(re.findall(r"(?m)^Dialogue:(?![^,]*,([^,]*),\1,)", content)):  # those that last
        raise UnusableFile(location, "a subtitle cannot be read", "check the times of its Dialogue lines")
    # In a packet, one field takes the place of a line's two times.
    formats = re.findall(r"(?im)^Format:.*Start.*Text$", content)
    fields_before_text = formats[0].count(",") - 1 if formats else 8
    # Styled text is often written several times, in layers.
    lines = dict.fromkeys(
        (
            packet.pts,
            packet.pts + packet.duration,
            _ASS_OVERRIDES.sub("", bytes(packet).decode().split(",", fields_before_text)[-1]),
        )
        for packet in packets
    )
    return [_Cue(start / 100, end / 100, _plain(text)) for start, end, text in lines]


def _refuse_unread(location: str, content: str, starts: set[int]) -> None:
    """At a flaw FFmpeg says nothing: it stops, or takes the times for words."""
    for times, words in _TIMES.findall(content):
        numbers = map(int, reversed(re.findall(r"\d+", times.partition(">")[0])))
        if words and sum(map(mul, numbers, (1, 1000, 60_000, 3_600_000))) not in starts:
            raise UnusableFile(location, "a subtitle cannot be read", f'look at "{times}" and just above it')


def _voices(text: str) -> list[str]:
    return _VOICE.split(text) if len(set(_VOICE.findall(text))) > 1 else [text]


def _plain(text: str) -> list[str]:
    rows = (
        UNSEEN.sub("", html.unescape(row))
        for row in _BREAK.split(_HARD_SPACE.sub(" ", _MARKUP.sub("", text)))
    )
    return [" ".join(row.split()) for row in rows if row.strip()]


def _unrolled(cues: list[_Cue]) -> list[_Cue]:
    """Rolling captions show each row again, above the next one and in a flash between the two."""
    pairs = list(pairwise(cues))
    repeats = [_repeated_rows(before, cue) for before, cue in pairs]
    echoes = [cue for (_, cue), repeated in zip(pairs, repeats, strict=True) if repeated]
    if not any(map(_is_flash, echoes)) and not _is_habit(len(echoes), len(pairs)):
        return cues  # people do say a thing twice
    return cues[:1] + [
        cue._replace(rows=cue.rows[repeated:]) for (_, cue), repeated in zip(pairs, repeats, strict=True)
    ]


def _repeated_rows(before: _Cue, cue: _Cue) -> int:
    if cue.start - before.end > _FLASH_SECONDS:
        return 0
    most = len(cue.rows) if _is_flash(cue) else len(cue.rows) - 1
    return next((count for count in range(most, 0, -1) if cue.rows[:count] == before.rows[-count:]), 0)


def _is_flash(cue: _Cue) -> bool:
    return cue.end - cue.start < _FLASH_SECONDS


def _is_habit(count: int, chances: int) -> bool:
    return count >= _HABIT and 2 * count > chances


def _one_at_a_time(lines: list[SubtitleLine]) -> list[SubtitleLine]:
    """Other rolling captions leave each line up while the next is spoken."""
    lingering = [
        at for at, (line, after) in enumerate(pairwise(lines)) if line.start < after.start < line.end
    ]
    if _is_habit(len(lingering), len(lines) - 1):
        for at in lingering:
            lines[at] = lines[at]._replace(end=lines[at + 1].start)
    return lines
