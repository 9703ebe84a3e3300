"""English money, dates, times and ranges, as people say them. Plain numbers are left in digits."""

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
_NUMBER, _DASH = r"(?:\d+(?:\.\d+)?|\.\d+)", r"[-\u2010-\u2013]"
_SCALE = r"(?: (thousand|[mb]illion|trillion)\b|(k|m|bn?|tn)\b)?"


def in_english(text: str) -> str:
    for pattern, words in _REWRITES:
        text = re.sub(pattern, words, text, flags=re.IGNORECASE | re.ASCII)
    return text


def _year(digits: str) -> str:
    return str(num2words(int(digits), to="year"))


def _decade(match: re.Match[str]) -> str:
    return re.sub("y$", "ie", _year(match["decade"])) + "s"


def _date(match: re.Match[str]) -> str:
    return f"{_MONTHS[int(match[2]) - 1]} {int(match[3])}th {match[1]}"


def _digit_by_digit(match: re.Match[str]) -> str:
    return ", ".join(" ".join(group) for group in re.findall(r"\d+", match[0]))


def _amount(match: re.Match[str]) -> str:
    (unit, *small), amount = _CURRENCIES[match[1]], match[2]
    scale = match[3] or _SCALES.get((match[4] or "").lower())
    if scale or not (exact := re.fullmatch(r"0*(\d*)\.(\d\d)", amount)):
        return f" {amount} {scale or ''} {unit}{'s' * bool(scale or amount != '1')} "
    whole, cents = exact[1], int(exact[2])
    parts = [f"{whole or 0} {unit}{'s' * (whole != '1')}"] * bool(whole or not cents)
    return f" {' '.join(parts + [f'{cents} {small[cents != 1]}'] * bool(cents))} "


def _time(match: re.Match[str]) -> str:
    minutes = int(match[2])
    return f"{int(match[1])} " + ("o'clock " if not minutes else f"{'oh ' * (minutes < 10)}{minutes} ")


# In this order: each may leave digits to those after it.
_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\b(\d{4})-(0[1-9]|1[0-2])-([0-2]\d|3[01])\b", _date),
    (rf"(?:\(\d{{3}}\) ?|\b(?:\d+{_DASH})*)\d{{3}}{_DASH}(?!\d\d00)\d{{4}}\b", _digit_by_digit),  # telephones
    (rf"(?<![\d-])(\d+(?:[.:]\d+)?%?){_DASH}[$£€]?(?=\d+\b(?!-\d)|\d+[a-z])", r"\1 to "),
    (r"\b(?P<decade>(?:1\d|20)\d0)'?s\b", _decade),
    (r"(?<![\w.,$£€])(?<![$£€] )(?:1[1-9]|20)\d\d(?![\w%]|[.,]\d| ?[$£€])", lambda year: _year(year[0])),
    (r"(?<![\d.])\d{1,3}(?:(?:,\d{3})+|(?: 000)+)(?!\d)", lambda number: re.sub(r"\D", "", number[0])),
    (r"(?<=[a-z])-(?=\d)", " "),
    (r"(?<![\w-])[-\u2013](?=[$£€]?\.?\d)|\u2212", " minus "),
    (rf"({_NUMBER}(?: to {_NUMBER})?) ?([$£€])(?! ?\.?\d)", r"\2\1"),
    (rf"([$£€]) ?({_NUMBER}(?: to {_NUMBER})?){_SCALE}", _amount),
    (
        r"(?:(?<=\bthe )|(?<=\bmy )|(?<=\bh(?:is|er) )|(?<=\btheir )|(?<=\s)['\u2019])(?P<decade>[1-9]0)s\b",
        _decade,
    ),
    (r"\b([01]?\d|2[0-4]):([0-5]\d)(?!\d)", _time),
    (
        r"\b(\d{1,12})(?:st|nd|rd|th)\b",
        lambda ordinal: num2words(int(ordinal[1]), to="ordinal").replace(",", ""),
    ),
]
