"""Text as a trained voice meets it, in training and in use: small letters, spaces and a few marks."""

import re
import unicodedata
from collections.abc import Callable

from num2words import CONVERTER_CLASSES, num2words

from pipelines.errors import LipsyncError
from pipelines.speech.synthesis import refuse_characters

PAUSES = ",.?!"
APOSTROPHE = "'"

_LONGEST_NUMBER = 12  # digits; a longer one is a code, and is read digit by digit
_MARKS = [
    (r"[\u2019\u02bc]", APOSTROPHE),
    (r"(?<!\w)'|'(?!\w)|[\"\u2018\u201a\u201c-\u201e\u2039\u203a«»¡¿]", " "),  # quotation marks have no sound
    (r"(?<=\w)[-\u2010\u2011](?=\w)", " "),
    (r"\.{2,}|[-\u2010-\u2015…;:()\[\]{}]", ","),
    (r"[\s,]*([.?!])[\s,.?!]*", r"\1 "),
    (r"\s*,[\s,]*", ", "),
    (r"^[\s,.?!]+", ""),
]
_CURRENCIES = {
    "$": ("dollar", "cent", "cents"),
    "£": ("pound", "penny", "pence"),
    "€": ("euro", "cent", "cents"),
}
_SYMBOLS = {"%": "percent", "&": "and", "+": "plus", "=": "equals", "@": "at", "°": "degrees"}


def spelled(text: str, language: str) -> str:
    """Whatever is neither a letter, a number nor a pause is refused by name."""
    text = unicodedata.normalize("NFC", text).lower()
    if language.partition("_")[0] == "en":
        for pattern, words in _ENGLISH:
            text = re.sub(pattern, words, text)
    elif unclear := re.search(r"[0-9]+[.,:][0-9]+|(?<!\w)-[0-9]+", text):
        raise LipsyncError(f"the voice cannot speak {unclear[0]!r}; write it in words")
    text = re.sub(r"[0-9]+", lambda digits: f" {_number(digits[0], language)} ", text)
    for pattern, mark in _MARKS:
        text = re.sub(pattern, mark, text)
    text = " ".join(text.lower().split())
    refuse_characters(
        each for each in text if each not in f" {PAUSES}'" and unicodedata.category(each)[0] not in "LM"
    )
    return text


def check_language(language: str) -> str:
    if language not in CONVERTER_CLASSES:
        raise LipsyncError(
            f"numbers cannot be spelt in {language!r}; choose from {', '.join(sorted(CONVERTER_CLASSES))}"
        )
    return language


def _number(digits: str, language: str = "en", kind: str = "cardinal") -> str:
    if len(digits) > _LONGEST_NUMBER or (digits[0] == "0" and digits[1:]):
        return " ".join(num2words(int(digit), lang=language) for digit in digits)
    return str(num2words(int(digits), lang=language, to=kind)).replace(",", "")


def _amount(match: re.Match[str]) -> str:
    (unit, *small), whole, part, scale = _CURRENCIES[match[1]], match[2], match[3] or "", match[4] or ""
    if len(part) == 3 and not scale:
        cents = f" {int(part[1:])} {small[part != '.01']}" if part != ".00" else ""
        return f" {_number(whole)} {unit}{'s' * (whole != '1')}{cents} "
    return f" {_number(whole)}{part}{scale} {unit}{'s' * (whole + part + scale != '1')} "


def _time(match: re.Match[str]) -> str:
    minutes = int(match[2])
    return f" {int(match[1])} " + ("o'clock" if not minutes else f"{'oh ' * (minutes < 10)}{minutes}")


# In this order. Each leaves its digits to those after it.
_ENGLISH: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"(?<![\w.,$£€])(1[1-9]|20)[0-9]{2}(?![\w%]|[.,][0-9])", lambda year: _number(year[0], kind="year")),
    (r"(?<![0-9])[0-9]{1,3}(,[0-9]{3})+(?![0-9])", lambda number: number[0].replace(",", "")),
    (r"(?<![\w-])-(?=[$£€]?\.?[0-9])|\u2212", " minus "),
    (r"([$£€])([0-9]+)(\.[0-9]+)?( (?:thousand|[mb]illion|trillion)\b)?", _amount),
    (r"\b([01]?[0-9]|2[0-4]):([0-5][0-9])(?![0-9])", _time),
    (r"([0-9]+)(st|nd|rd|th)\b", lambda ordinal: f" {_number(ordinal[1], kind='ordinal')}"),
    (r"(?<!\.)\.([0-9]+)", lambda decimals: f" point {' '.join(decimals[1])}"),
    (f"[{re.escape(''.join(_SYMBOLS))}]", lambda symbol: f" {_SYMBOLS[symbol[0]]} "),
]
