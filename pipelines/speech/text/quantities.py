"""Rewriting English amounts of money, dates, times and ranges as people say them."""

import re
from collections.abc import Callable

from num2words import num2words

_CURRENCIES = {
    "$": ("dollar", "cent", "cents"),
    "£": ("pound", "penny", "pence"),
    "€": ("euro", "cent", "cents"),
}
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "tn": "trillion"}
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
_DASH = r"[-\u2010-\u2013]"
_SCALE = r"(?: (thousand|[mb]illion|trillion)\b|(k|m|bn?|tn)\b)?"


def expand_english_quantities(text: str) -> str:
    """Return English text with its quantities in spoken order and form. Plain numbers stay in digits."""
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE | re.ASCII)
    return text


def _year(digits: str) -> str:
    return str(num2words(int(digits), to="year"))


def _decade(match: re.Match[str]) -> str:
    return re.sub("y$", "ie", _year(match["decade"])) + "s"


def _date(match: re.Match[str]) -> str:
    return f"{_MONTHS[int(match[2]) - 1]} {int(match[3])}th {match[1]}"


def _digit_by_digit(match: re.Match[str]) -> str:
    return ", ".join(" ".join(group) for group in re.findall(r"\d+", match[0]))


def _money(match: re.Match[str]) -> str:
    """Put the currency after the amount: "$5m" is "5 million dollars", and "$1.50" is "1 dollar 50 cents"."""
    symbol, amount, scale_word, scale_letters = match.groups()
    unit, cent, cents = _CURRENCIES[symbol]
    scale = scale_word or _SCALES.get((scale_letters or "").lower(), "")
    with_cents = re.fullmatch(r"0*(\d*)\.(\d\d)", amount)
    if scale or not with_cents:
        return f" {amount} {scale} {unit if amount == '1' and not scale else unit + 's'} "
    unit_count, cent_count = with_cents[1], int(with_cents[2])
    words = []
    if unit_count or not cent_count:
        words.append(f"{unit_count or 0} {unit if unit_count == '1' else unit + 's'}")
    if cent_count:
        words.append(f"{cent_count} {cent if cent_count == 1 else cents}")
    return f" {' '.join(words)} "


def _clock_time(match: re.Match[str]) -> str:
    hours, minutes = int(match[1]), int(match[2])
    if minutes == 0:
        return f"{hours} o'clock "
    return f"{hours} oh {minutes} " if minutes < 10 else f"{hours} {minutes} "


# The order matters: each may leave digits for those after it.
_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    # 2024-03-01
    (r"\b(\d{4})-(0[1-9]|1[0-2])-([0-2]\d|3[01])\b", _date),
    # Telephone numbers.
    (rf"(?:\(\d{{3}}\) ?|\b(?:\d+{_DASH})*)\d{{3}}{_DASH}(?!\d\d00)\d{{4}}\b", _digit_by_digit),
    # 10-20 becomes "10 to 20".
    (rf"(?<![\d-])(\d+(?:[.:]\d+)?%?){_DASH}[$£€]?(?=\d+\b(?!-\d)|\d+[a-z])", r"\1 to "),
    # The 1990s.
    (r"\b(?P<decade>(?:1\d|20)\d0)'?s\b", _decade),
    # Years from 1100 to 2099, unless they are amounts.
    (r"(?<![\w.,$£€])(?<![$£€] )(?:1[1-9]|20)\d\d(?![\w%]|[.,]\d| ?[$£€])", lambda year: _year(year[0])),
    # Thousands separators are dropped.
    (r"(?<![\d.])\d{1,3}(?:(?:,\d{3})+|(?: 000)+)(?!\d)", lambda number: re.sub(r"\D", "", number[0])),
    # The hyphen of COVID-19 is not a minus sign.
    (r"(?<=[a-z])-(?=\d)", " "),
    (r"(?<![\w-])[-\u2013](?=[$£€]?\.?\d)|\u2212", " minus "),
    # 5€ becomes €5, for the next rule.
    (rf"({_NUMBER}(?: to {_NUMBER})?) ?([$£€])(?! ?\.?\d)", r"\2\1"),
    (rf"([$£€]) ?({_NUMBER}(?: to {_NUMBER})?){_SCALE}", _money),
    # In her 30s, the '80s.
    (
        r"(?:(?<=\bthe )|(?<=\bmy )|(?<=\bh(?:is|er) )|(?<=\btheir )|(?<=\s)['\u2019])(?P<decade>[1-9]0)s\b",
        _decade,
    ),
    # 9:05
    (r"\b([01]?\d|2[0-4]):([0-5]\d)(?!\d)", _clock_time),
    # 21st
    (
        r"\b(\d{1,12})(?:st|nd|rd|th)\b",
        lambda ordinal: num2words(int(ordinal[1]), to="ordinal").replace(",", ""),
    ),
]
