"""Normalising the characters of a text, and refusing those that a voice cannot speak."""

import unicodedata
from collections.abc import Iterable

from pipelines.errors import LipsyncError
from pipelines.media.subtitle_files import INVISIBLE_CHARACTERS


def clean_text(text: str) -> str:
    """Return text in Unicode's NFC form, with single spaces and no invisible characters. Line breaks stay."""
    rows = unicodedata.normalize("NFC", INVISIBLE_CHARACTERS.sub("", text)).splitlines()
    return "\n".join(" ".join(row.split()) for row in rows)


def refuse_characters(characters: Iterable[str], reason: str = "") -> None:
    """Raise an error that names each of these characters once, if there are any. `reason` is appended."""
    names = {
        character: unicodedata.name(character, f"U+{ord(character):04X}").lower() for character in characters
    }
    if listed := ", ".join(f"{character!r} ({name})" for character, name in names.items()):
        raise LipsyncError(f"the voice cannot speak {listed}{reason}")
