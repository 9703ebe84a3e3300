"""Normalising text for a trained voice, in training and in use: lower-case words and a few marks."""

import re
import unicodedata
from contextlib import suppress
from itertools import pairwise

from num2words import CONVERTER_CLASSES, num2words

from pipelines.errors import LipsyncError
from pipelines.speech.text.characters import clean_text, refuse_characters
from pipelines.speech.text.quantities import expand_english_quantities
from pipelines.speech.text.sentences import ends_sentence

PAUSES = ",.?!"
"""The punctuation that is left in normalised text, besides the apostrophe."""
APOSTROPHE = "'"

_MAX_NUMBER_DIGITS = 12  # a longer number is a code, and is read digit by digit
_PUNCTUATION_REWRITES = [
    (r"[\u2019\u02bc]", APOSTROPHE),
    (r"(?<!\w)'|'(?!\w)|[\"\u2018\u201a\u201c-\u201e\u2039\u203a«»¡¿]", " "),  # quotation marks are silent
    (r"(?<=\w)[-\u2010\u2011](?=\w)", " "),  # so is a hyphen within a word
    (r"\.{2,}|[-\u2010-\u2015…;:()\[\]{}]", ","),  # any other break is a comma
    (r"[\s,]*([.?!])[\s,.?!]*", r"\1 "),  # a run of marks becomes one
    (r"\s*,[\s,]*", ", "),
    (r"^[\s,.?!]+", ""),
]
# The full stops, commas, question marks and exclamation marks of CJK, Devanagari and Arabic.
_TO_LATIN_PUNCTUATION = str.maketrans("\u3002\u0964\u3001\uff0c\u060c\u061f\uff1f\uff01", "..,,,??!")
_ENGLISH_SYMBOLS = {"%": "percent", "&": "and", "+": "plus", "=": "equals", "@": "at", "°": "degrees"}
_LANGUAGES = sorted(set(CONVERTER_CLASSES) - {"am"})  # the Amharic converter never returns for some numbers


def spell_out(text: str, language: str) -> str:
    """Return text as lower-case words and `PAUSES`, with its numbers in words.

    `language` is a code of num2words. Any character that is left without a word is refused by name, and so,
    outside English, are numbers with a sign or a separator.
    """
    text = _drop_abbreviation_stops(clean_text(text).translate(_TO_LATIN_PUNCTUATION))
    if language.partition("_")[0] == "en":
        text = expand_english_quantities(text)
        text = re.sub(r"(?<!\.)\.([0-9]+)", lambda decimals: f" point {' '.join(decimals[1])}", text)
        text = text.translate({ord(symbol): f" {word} " for symbol, word in _ENGLISH_SYMBOLS.items()})
    elif ambiguous := re.search(r"[0-9]+(?:[.,:][0-9]+| 000)|(?<!\w)-[0-9]+", text):
        raise LipsyncError(f"the voice cannot speak {ambiguous[0]!r}; write it in words")
    text = re.sub(
        r"([0-9]+)(?:-(?=[^\W\d]))?", lambda digits: f" {_number_in_words(digits[1], language)} ", text
    )
    for pattern, replacement in _PUNCTUATION_REWRITES:
        text = re.sub(pattern, replacement, text)
    # Python would lower this letter to an "i" with a second, combining dot.
    text = " ".join(text.replace("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "i").lower().split())
    refuse_characters(
        character
        for character in text
        if character not in f" {PAUSES}{APOSTROPHE}"
        and unicodedata.category(character)[0] not in "LM"  # letters and combining marks
    )
    return text


def check_language(language: str) -> str:
    """Return a language code unchanged, or refuse it if `spell_out` has no words for its numbers."""
    if language not in _LANGUAGES:
        raise LipsyncError(f"numbers cannot be spelt in {language!r}; choose from {', '.join(_LANGUAGES)}")
    return language


def _drop_abbreviation_stops(text: str) -> str:
    """Remove the full stops of "Dr. Lee" and "the U.S. Army", which are not pauses."""
    words = text.split()
    for index, (word, following) in enumerate(pairwise(words)):
        if re.search(r"[^\W\d]\.$", word) and not ends_sentence(word, following):
            words[index] = word[:-1]
    return re.sub(r"(?<=\b[^\W\d])\.(?=[^\W\d]\b)", " ", " ".join(words))


def _number_in_words(digits: str, language: str) -> str:
    if len(digits) <= _MAX_NUMBER_DIGITS and digits[0] != "0":
        with suppress(OverflowError):  # some languages have no words for numbers this large
            return str(num2words(int(digits), lang=language)).replace(",", "")
    return " ".join(num2words(int(digit), lang=language) for digit in digits)
