"""Working around eSpeak, which turns text into phonemes for Piper and silently drops or garbles some of it.

It skips most symbols, reads other scripts as "Chinese letter" or as code points, and cuts long words off.
Such text is rewritten where that is possible, and refused where it is not.
"""

import re
import unicodedata
from collections.abc import Callable
from itertools import filterfalse

from pipelines.speech.text.characters import refuse_characters
from pipelines.speech.text.quantities import expand_english_quantities

# The languages that use each script besides Latin, by the first word of its characters' Unicode names.
_LANGUAGES_BY_SCRIPT = {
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
_PUNCTUATION_CATEGORIES = ("Pd", "Pi", "Pf", "Ps", "Pe")  # Unicode's dashes, quotation marks and brackets
# A language may have a word for each of these, so eSpeak is asked.
_SYMBOLS = "#$%&*+/=@\\~¢£¥€₹§©®™°±÷µºª¼½¾≈≠≤≥\N{MINUS SIGN}\N{MULTIPLICATION SIGN}"
_MAX_PROBE_PHONEMES = 18  # for a letter between two vowels; one that is read as its code point takes more

_REWRITES = [
    (r"[\[{]", "("),  # double brackets would hold phonemes
    (r"[\]}]", ")"),
    ("\N{MODIFIER LETTER APOSTROPHE}", "'"),
    (r"[\u2010-\u2012]|\u2013(?=\d)", "-"),  # or a minus sign or a range would be lost
    (r"(?:…|\.{3,})(?=\s*\w)", ", "),
    (r"…", "."),
    (r"(?<![\w.])\.(?=\d)", "0."),
    (r"(?<=\w[?!])(?=\w)", " "),
    (r"(\d{15}|\w{30})(?=\w)", r"\1 "),  # or the end of a long word would be lost
]


def prepare_text(text: str, language: str) -> str:
    """Rewrite what eSpeak would misread. `language` is the name of an eSpeak voice, such as `en-us`."""
    text = unicodedata.normalize("NFC", text)
    if language.partition("-")[0] == "en":
        text = expand_english_quantities(text)  # eSpeak would say "dollar five em"
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return " ".join(text.split())


def check_text(text: str, language: str, phonemize: Callable[[str], list[str]]) -> None:
    """Refuse, by name, every character that eSpeak would drop or garble. `phonemize` runs eSpeak."""
    own_scripts = tuple(
        script
        for script, languages in _LANGUAGES_BY_SCRIPT.items()
        if language.partition("-")[0] in languages
    )

    def is_spoken(character: str) -> bool:
        name, category = unicodedata.name(character, ""), unicodedata.category(character)
        if character in _SYMBOLS:
            return phonemize(f"1 {character} 1") != phonemize("1 1")
        if name.startswith("LATIN") and category.startswith("L"):
            return character.isascii() or len(phonemize(f"a{character}a")) <= _MAX_PROBE_PHONEMES
        return (
            character in f" 0123456789{_PAUSES}{_JOINERS}"
            or category in _PUNCTUATION_CATEGORIES
            or (name.startswith(own_scripts) and not category.startswith("S"))
        )

    refuse_characters(filterfalse(is_spoken, dict.fromkeys(prepare_text(text, language))))
