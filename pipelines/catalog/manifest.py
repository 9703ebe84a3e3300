"""A catalog's manifest: which videos get which sounds or texts, with which settings."""

import posixpath
import re
import unicodedata
from configparser import ConfigParser
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from typing import Any

from pipelines import storage
from pipelines.dubbing.options import LABEL, MP4_CODECS, Options
from pipelines.errors import LipsyncError
from pipelines.speech.script import clean_text, is_timed, names_subtitles
from pipelines.speech.tts.voices import is_path
from pipelines.storage.tables import Table, read_table
from pipelines.utils.redaction import redact, remember_secrets

COLUMNS = ("id", "video", "audio")
SCRIPTS = ("text", "text_file")
_SIDES = ("crop", "box", "pads")
_SWITCHES = ("keep_original_sound", "subtitles", "rotate", "static", "smooth")
SETTINGS = (
    *(
        "speech",
        "speaker",
        "length",
        "codec",
        "quality",
        "pixel_format",
        "label",
        "detector",
        "resize_factor",
        "fps",
    ),
    *_SIDES,
    *_SWITCHES,
)
# A catalog has a `speaker`, `length` or `label` of its own, which must not end up in its videos.
PREFIX = "option_"

_LONGEST_ID = 200  # bytes; file names end at 255
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_HALF_A_CHARACTER = re.compile(r"[\ud800-\udfff]")
_TRUTHS = ConfigParser.BOOLEAN_STATES
_DEFAULTS = Options()


@dataclass(frozen=True, slots=True)
class ManifestRow:
    id: str
    video: str
    audio: str
    """Absolute locations, or empty where the manifest gives none."""
    options: Options = _DEFAULTS
    problem: str | None = None
    """What is wrong with its cells. That fails this row alone."""
    text: str = ""
    text_file: str = ""
    """A row has one of these two, or `audio`."""
    voice: str = ""
    """What names it, or empty for the run's."""
    voice_name: str = ""
    """What it turned out to be, once it is loaded."""

    @property
    def speaks(self) -> bool:
        return bool(self.text or self.text_file)

    @property
    def has_subtitles(self) -> bool:
        return is_timed(self.text_file)

    @property
    def inputs(self) -> list[str]:
        return [str(each) for each in (self.video, self.audio, self.text_file, self.options.speech) if each]


@dataclass(frozen=True)
class Manifest:
    items: list[ManifestRow]
    lookalikes: list[str]
    """Columns that are ignored although they have the name of a setting."""


def read_manifest(location: str, defaults: Options = _DEFAULTS) -> Manifest:
    """Paths are relative to the manifest, and a row's settings go before the `defaults`."""
    names: tuple[str, ...] = SETTINGS
    table = _read(location, COLUMNS, names)
    # Where every row has a sound, such columns are the owner's own, and may hold anything.
    if set(SCRIPTS) & set(table.columns) and not (
        table.rows and all("audio" in row for _, row in table.rows)
    ):
        table = _read(location, (*COLUMNS, *SCRIPTS), names := (*SETTINGS, "voice"))
    folder = storage.parent(location)

    @cache
    def options(*cells: tuple[str, str]) -> Options:
        return replace(defaults, **{name: _setting(name, text, folder, defaults) for name, text in cells})

    items, seen = [], dict[str, str]()
    for place, row in table.rows:
        id, video, audio = (row.pop(column, "") for column in COLUMNS)
        words, script, voice = (row.pop(column, "") for column in (*SCRIPTS, f"{PREFIX}voice"))
        _check_id(id, f"{location}, {place}")
        # Such ids are one and the same file on macOS and Windows.
        if (first := seen.setdefault(unicodedata.normalize("NFC", id).casefold(), place)) != place:
            raise LipsyncError(f"{location}, {place}: the id {id!r} is already used on {first}")
        item = ManifestRow(id, "", "")
        try:
            item = ManifestRow(id, _resolve(video, folder), _resolve(audio, folder))
            if not video or not (audio or clean_text(words).strip() or script):
                heard = [column for column in ("audio", *SCRIPTS) if column in table.columns]
                raise LipsyncError(f"its {' or '.join(heard) if video else 'video'} cell is empty")
            if not audio:
                item = _with_script(item, words, script, voice, folder)
            settings = ((column.removeprefix(PREFIX), text) for column, text in row.items())
            items.append(replace(item, options=options(*settings)))
        except LipsyncError as error:
            items.append(replace(item, problem=f"{place}: {error}"))
    if not items:
        raise LipsyncError(f"{location}: has a header but no rows")
    return Manifest(items, [column for column in table.columns if column in names])


def _read(location: str, columns: tuple[str, ...], settings: tuple[str, ...]) -> Table:
    known = [PREFIX + name for name in settings]
    table = read_table(location, [("id",), ("video",), ("audio", *SCRIPTS)], wanted={*columns, *known})
    for column in table.columns:
        if column not in known and (meant := _misspelt(column, settings)):
            raise LipsyncError(f"{location}: the column {column!r} is no setting; is {meant[0]} meant?")
    return table


def _misspelt(column: str, settings: tuple[str, ...]) -> list[str]:
    """The column that was meant, if any. The prefix makes short names look alike, so the rest must too."""
    alike = get_close_matches(re.sub("^option_*", "", column), settings, cutoff=0.7)
    return get_close_matches(column, [PREFIX + name for name in alike], 1, cutoff=0.85)


def _with_script(item: ManifestRow, text: str, file: str, voice: str, folder: str) -> ManifestRow:
    if text and file:
        raise LipsyncError("it has both text and a text_file")
    if half := _HALF_A_CHARACTER.search(text):  # JSON can hold one, and the table of results cannot
        raise LipsyncError(f"its text has {half[0]!r}, which is half of a character")
    if names_subtitles(text, "the column text_file"):
        text, file = "", text
    voice = _resolve(voice, folder) if is_path(voice) else voice
    return replace(item, text=clean_text(text), text_file=_resolve(file, folder), voice=voice)


def _setting(name: str, text: str, folder: str, defaults: Options) -> Any:
    word = text.lower().removesuffix(".0")  # as a column of numbers with gaps is often saved
    if name == "speech":
        return _resolve(text, folder)
    if name == "label":
        return (defaults.label or LABEL if _TRUTHS[word] else None) if word in _TRUTHS else text
    if name in ("quality", "resize_factor"):
        return int(word) if word.isdecimal() else text
    if name == "fps":
        return float(word.replace(",", ".")) if re.fullmatch(r"\d+([.,]\d+)?", word) else text
    if name in _SIDES:
        sides = re.findall(r"[^\s,;()\[\]]+", word)
        return tuple(int(side) if side.removeprefix("-").isdecimal() else side for side in sides)
    if name in _SWITCHES:
        if word not in _TRUTHS:
            raise LipsyncError(f"{PREFIX}{name} must be yes or no, not {text!r}")
        return _TRUTHS[word]
    if name == "codec" and word not in MP4_CODECS:
        raise LipsyncError(f"the codec must be {' or '.join(MP4_CODECS)}, not {text!r}")
    return None if (name, word) == ("speaker", "auto") else word


def _check_id(id: str, where: str) -> None:
    if not id:
        raise LipsyncError(f"{where}: the id is empty")
    if _NOT_TEXT.search(id) or set(id) & set("/\\") or id.startswith(".") or len(id.encode()) > _LONGEST_ID:
        raise LipsyncError(
            f"{where}: the id {id!r} cannot name a file; "
            f"use no slash, line break or leading dot, and at most {_LONGEST_ID} bytes"
        )


def _resolve(path: str, folder: str) -> str:
    if not path:
        return ""
    if _NOT_TEXT.search(path):
        shown = redact(remember_secrets(path))
        raise LipsyncError(f"the path {shown!r} has a line break or a control character in it")
    if "://" in path or path.startswith(("/", "~/")):
        return storage.absolute(path)
    scheme, separator, base = folder.rpartition("://")
    path = path.replace("\\", "/")
    if storage.is_web(folder):  # or it would begin a fragment
        path = path.replace("#", "%23")
    return scheme + separator + posixpath.normpath(posixpath.join(base, path))
