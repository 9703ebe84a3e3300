"""Cutting text into the pieces that a voice says in one go."""

import re
from collections.abc import Iterator

LONGEST = 200  # characters; a voice's memory grows with them

_CLOSERS = "\"'\N{RIGHT SINGLE QUOTATION MARK}”»)]"
_STOPS = tuple(".!?…।؟")
_BEFORE_A_WORD = re.compile(
    r"(?i:mr|mrs|ms|dr|prof|st|mt|sr|jr|rev|gen|sen|gov|capt|lt|sgt|vs|cf|approx|e\.g|i\.e|z\.b|bzw)\.|[A-HJ-Z]\."
)
_BEFORE_A_NUMBER = re.compile(
    r"(?i)(no|nr|figs?|eq|ch|vol|sec|pp?|ca|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\."
)
_MAY_END_A_SENTENCE = re.compile(r"(?i)(etc|inc|ltd|corp|co|al|dept|usw)\.|([^\W\d]{1,2}\.){2,}")
_ONLY_PUNCTUATION = re.compile(r"[\s.,;:!?¡¿…\"'«»()\[\]{}\u2010-\u201f-]*")


def sentences(text: str) -> Iterator[str]:
    """An empty line ends a sentence, and a line break does not. Punctuation on its own is no sentence."""
    for paragraph in re.split(r"\n\s*\n", text):
        words, first = paragraph.split(), 0
        for after, word in enumerate(words, start=1):
            if after == len(words) or ends_sentence(word, words[after]):
                yield from filter(_has_words, _shortened(" ".join(words[first:after])))
                first = after


def _has_words(text: str) -> bool:
    return not _ONLY_PUNCTUATION.fullmatch(text)


def ends_sentence(word: str, following: str) -> bool:
    bare = word.lstrip("\"'\N{LEFT SINGLE QUOTATION MARK}“«([")
    if not bare.rstrip(_CLOSERS).endswith(_STOPS) or _BEFORE_A_WORD.fullmatch(bare):
        return False
    if _BEFORE_A_NUMBER.fullmatch(bare):
        return not following[0].isdigit()
    if _MAY_END_A_SENTENCE.fullmatch(bare) or bare.endswith(("...", "…", *_CLOSERS)):
        return not (following[0].islower() or following[0].isdigit())
    return True


def _shortened(sentence: str) -> Iterator[str]:
    """At a pause if it has one, or else between words."""
    start = 0
    while len(sentence) - start > LONGEST:
        window = sentence[start : start + LONGEST]
        pause = max(window.rfind(mark, LONGEST // 4) for mark in (", ", "; ", ": ", ". ", "。"))
        length = pause + 1 or window.rfind(" ") + 1 or LONGEST
        yield window[:length].strip()
        start += length
    yield sentence[start:].strip()
