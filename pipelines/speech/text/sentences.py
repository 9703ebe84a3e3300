"""Splitting text into sentences, which a voice speaks one at a time."""

import re
from collections.abc import Iterator

MAX_SENTENCE_LENGTH = 200
"""Longer sentences are split, because the memory that a voice needs grows with their length."""

_CLOSING_MARKS = "\"'\N{RIGHT SINGLE QUOTATION MARK}”»)]"
_FINAL_MARKS = tuple(".!?…।؟")
# Abbreviations of three kinds: those that never end a sentence (initials too), those that do not before a
# number, and those that do not before a number or a lower-case word.
_TITLE_ABBREVIATION = re.compile(
    r"(?i:mr|mrs|ms|dr|prof|st|mt|sr|jr|rev|gen|sen|gov|capt|lt|sgt|vs|cf|approx|e\.g|i\.e|z\.b|bzw)\.|[A-HJ-Z]\."
)
_NUMBER_ABBREVIATION = re.compile(
    r"(?i)(no|nr|figs?|eq|ch|vol|sec|pp?|ca|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\."
)
_OTHER_ABBREVIATION = re.compile(r"(?i)(etc|inc|ltd|corp|co|al|dept|usw)\.|([^\W\d]{1,2}\.){2,}")
_ONLY_PUNCTUATION = re.compile(r"[\s.,;:!?¡¿…\"'«»()\[\]{}\u2010-\u201f-]*")


def split_sentences(text: str) -> Iterator[str]:
    """Yield the sentences of a text, each of at most `MAX_SENTENCE_LENGTH` characters.

    An empty line ends a sentence, but a single line break does not. Punctuation on its own is dropped.
    """
    for paragraph in re.split(r"\n\s*\n", text):
        words = paragraph.split()
        start = 0
        for end, word in enumerate(words, start=1):
            if end == len(words) or ends_sentence(word, words[end]):
                pieces = _split_long_sentence(" ".join(words[start:end]))
                yield from (piece for piece in pieces if not _ONLY_PUNCTUATION.fullmatch(piece))
                start = end


def ends_sentence(word: str, following: str) -> bool:
    """Return whether a sentence ends with `word`, given the word that follows it."""
    bare = word.lstrip("\"'\N{LEFT SINGLE QUOTATION MARK}“«([")
    if not bare.rstrip(_CLOSING_MARKS).endswith(_FINAL_MARKS) or _TITLE_ABBREVIATION.fullmatch(bare):
        return False
    if _NUMBER_ABBREVIATION.fullmatch(bare):
        return not following[0].isdigit()
    if _OTHER_ABBREVIATION.fullmatch(bare) or bare.endswith(("...", "…", *_CLOSING_MARKS)):
        return not (following[0].islower() or following[0].isdigit())
    return True


def _split_long_sentence(sentence: str) -> Iterator[str]:
    """Split at punctuation if there is any, or else between words, or else anywhere."""
    start = 0
    while len(sentence) - start > MAX_SENTENCE_LENGTH:
        window = sentence[start : start + MAX_SENTENCE_LENGTH]
        pause = max(window.rfind(mark, MAX_SENTENCE_LENGTH // 4) for mark in (", ", "; ", ": ", ". ", "。"))
        last_kept = pause if pause >= 0 else window.rfind(" ")
        length = last_kept + 1 if last_kept >= 0 else MAX_SENTENCE_LENGTH
        yield window[:length].strip()
        start += length
    yield sentence[start:].strip()
