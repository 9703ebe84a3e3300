"""Keeping text clear of what eSpeak, which pronounces it for Piper, drops or garbles without a word.

It skips most symbols, reads other scripts as "Chinese letter" or as code points, and cuts long words off.
"""

import re
import unicodedata
from collections.abc import Callable

from pipelines.speech.text.quantities import in_english
from pipelines.speech.tts.voices import refuse_characters

_SCRIPTS = {
    "ARABIC": ("ar", "fa", "ur"),
    "ARMENIAN": ("hy",),
    "BENGALI": ("bn",),
    "CJK": ("cmn",),
    "CYRILLIC": ("be", "bg", "kk", "mk", "ru", "sr", "uk"),
    "DEVANAGARI": ("hi", "mr", "ne"),
    "GEORGIAN": ("ka",),
    "GREEK": ("el",),
    "HANGUL": ("ko",),
    "MALAYALAM": ("ml",),
    "TELUGU": ("te",),
}
_PAUSES = ".,;:!?'\"¡¿。、\N{FULLWIDTH COMMA}\N{FULLWIDTH QUESTION MARK}\N{FULLWIDTH EXCLAMATION MARK}"
_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"
_QUOTES_AND_BRACKETS = ("Pi", "Pf", "Ps", "Pe")
# A language may have a word for these.
_SYMBOLS = "#$%&*+/=@\\~¢£¥€₹§©®™°±÷µºª¼½¾≈≠≤≥\N{MINUS SIGN}\N{MULTIPLICATION SIGN}"
_LONGEST_SYLLABLES = 18  # phonemes; a letter that is read as its code point takes more

_REWRITES = [
    (r"[\[{]", "("),  # double brackets would hold phonemes
    (r"[\]}]", ")"),
    ("\N{MODIFIER LETTER APOSTROPHE}", "'"),
    (r"[\u2010-\u2012]|\u2013(?=\d)", "-"),  # or a minus sign or a range would be lost
    (r"(?:…|\.{3,})(?=\s*\w)", ", "),
    (r"…", "."),
    (r"(?<![\w.])\.(?=\d)", "0."),
    (r"(?<=\w[?!])(?=\w)", " "),
    (r"(\d{15}|\w{30})(?=\w)", r"\1 "),
]


def prepared(text: str, language: str) -> str:
    text = unicodedata.normalize("NFC", text)
    if language.partition("-")[0] == "en":
        text = in_english(text)  # it would say "dollar five em"
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return " ".join(text.split())


def refuse_unspoken(text: str, language: str, phonemes: Callable[[str], list[str]]) -> None:
    own = tuple(script for script, languages in _SCRIPTS.items() if language.partition("-")[0] in languages)

    def is_spoken(character: str) -> bool:
        name, category = unicodedata.name(character, ""), unicodedata.category(character)
        if character in _SYMBOLS:
            return phonemes(f"1 {character} 1") != phonemes("1 1")
        if name.startswith("LATIN") and category.startswith("L"):
            return character.isascii() or len(phonemes(f"a{character}a")) <= _LONGEST_SYLLABLES
        return (
            character in f" 0123456789{_PAUSES}{_JOINERS}"
            or category in ("Pd", *_QUOTES_AND_BRACKETS)
            or (name.startswith(own) and not category.startswith("S"))
        )

    refuse_characters(each for each in dict.fromkeys(prepared(text, language)) if not is_spoken(each))
