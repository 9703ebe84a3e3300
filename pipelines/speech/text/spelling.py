"""Text as a trained voice meets it, in training and in use: small letters, spaces and a few marks."""

import re
import unicodedata
from contextlib import suppress
from itertools import pairwise

from num2words import CONVERTER_CLASSES, num2words

from pipelines.errors import LipsyncError
from pipelines.speech.script import clean_text
from pipelines.speech.text.quantities import in_english
from pipelines.speech.text.sentences import ends_sentence
from pipelines.speech.tts.voices import refuse_characters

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
_OTHER_SCRIPTS_MARKS = str.maketrans("\u3002\u0964\u3001\uff0c\u060c\u061f\uff1f\uff01", "..,,,??!")
_SYMBOLS = {"%": "percent", "&": "and", "+": "plus", "=": "equals", "@": "at", "°": "degrees"}
_LANGUAGES = sorted(set(CONVERTER_CLASSES) - {"am"})  # its converter never ends for some numbers


def spell_out(text: str, language: str) -> str:
    """Whatever is neither a letter, a number nor a pause is refused by name."""
    text = _without_abbreviations_stops(clean_text(text).translate(_OTHER_SCRIPTS_MARKS))
    if language.partition("_")[0] == "en":
        text = re.sub(r"(?<!\.)\.([0-9]+)", lambda part: f" point {' '.join(part[1])}", in_english(text))
        text = "".join(f" {_SYMBOLS[each]} " if each in _SYMBOLS else each for each in text)
    elif unclear := re.search(r"[0-9]+(?:[.,:][0-9]+| 000)|(?<!\w)-[0-9]+", text):
        raise LipsyncError(f"the voice cannot speak {unclear[0]!r}; write it in words")
    text = re.sub(r"([0-9]+)(?:-(?=[^\W\d]))?", lambda digits: f" {_number(digits[1], language)} ", text)
    for pattern, mark in _MARKS:
        text = re.sub(pattern, mark, text)
    text = " ".join(text.replace("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "i").lower().split())
    refuse_characters(
        each for each in text if each not in f" {PAUSES}'" and unicodedata.category(each)[0] not in "LM"
    )
    return text


def check_language(language: str) -> str:
    if language not in _LANGUAGES:
        raise LipsyncError(f"numbers cannot be spelt in {language!r}; choose from {', '.join(_LANGUAGES)}")
    return language


def _without_abbreviations_stops(text: str) -> str:
    """Those of "Dr. Lee" and "the U.S. Army" are no pauses."""
    words = text.split()
    for at, (word, following) in enumerate(pairwise(words)):
        if re.search(r"[^\W\d]\.$", word) and not ends_sentence(word, following):
            words[at] = word[:-1]
    return re.sub(r"(?<=\b[^\W\d])\.(?=[^\W\d]\b)", " ", " ".join(words))


def _number(digits: str, language: str) -> str:
    if len(digits) <= _LONGEST_NUMBER and digits[0] != "0":
        with suppress(OverflowError):  # the words of some languages end sooner
            return str(num2words(int(digits), lang=language)).replace(",", "")
    return " ".join(num2words(int(digit), lang=language) for digit in digits)
