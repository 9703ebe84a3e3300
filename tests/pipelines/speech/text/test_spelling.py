import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.errors import LipsyncError
from pipelines.speech.text.spelling import spell_out


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Place BLUE at F2 now.", "place blue at f two now."),
        ("In 1984, 1,500 came", "in nineteen eighty four, one thousand five hundred came"),
        ("1,984 or 12,2020", "one thousand nine hundred and eighty four or twelve, two thousand and twenty"),
        ("3.14 or .5 or -7", "three point one four or point five or minus seven"),
        (
            "$1.01, £2.50 and €3.5 million",
            "one dollar one cent, two pounds fifty pence and three point five million euros",
        ),
        ("the 21st at 9:05 or 10:00", "the twenty first at nine oh five or ten o'clock"),
        ("50% R&D", "fifty percent r and d"),
        ("$5m, $3bn, $2 Million", "five million dollars, three billion dollars, two million dollars"),
        (
            "$0.99, 5€, $.50, $ 1500",
            "ninety nine cents, five euros, fifty cents, one thousand five hundred dollars",
        ),
        ("$5\u201310 or 10-20%", "five to ten dollars or ten to twenty percent"),
        ("1990-1995, the 2000s", "nineteen ninety to nineteen ninety five, the two thousands"),
        ("in her 30s, a 30s wait", "in her thirties, a thirty s wait"),
        ("call 555-1234", "call five five five, one two three four"),
        ("2024-03-01", "march first twenty twenty four"),
        ("1 000 000 had COVID-19", "one million had covid nineteen"),
        ("Dr. Lee of the U.S. army left at 9 p.m.", "dr lee of the u s army left at nine p m."),
        ("soft\xadware", "software"),
        ("5-year-old agent 007", "five year old agent zero zero seven"),
        ("the 1990s", "the nineteen nineties"),
        ("It was 5.Then 6", "it was five. then six"),
        (
            "\u201cDon\u2019t\u201d \u2014 she said (twice)\u2026 well-known?!",
            "don't, she said, twice, well known?",
        ),
        ("Cafe\N{COMBINING ACUTE ACCENT}", "café"),
    ],
)
def test_numbers_and_symbols_become_words(text, words):
    assert spell_out(text, "en") == words


def test_other_languages_have_their_own_numbers_and_guess_at_none():
    assert spell_out("Die 21 Bären", "de") == "die einundzwanzig bären"
    with pytest.raises(LipsyncError, match=r"cannot speak '3\.500'; write it in words"):
        spell_out("3.500 Bären", "de")
    with pytest.raises(LipsyncError, match="percent sign"):
        spell_out("5 %", "de")


def test_what_has_no_words_is_refused_by_name():
    with pytest.raises(LipsyncError, match=r"'²' \(superscript two\), '🙂' \(slightly smiling face\)"):
        spell_out("x² 🙂", "en")


@given(st.text("abé 019.,:-$%'\"!?*"))
def test_no_letter_is_lost_and_spelling_twice_changes_nothing(text):
    with suppress(LipsyncError):
        words = spell_out(text, "en")
        assert "*" not in text
        assert not re.search(r"[\d$%]", words)
        assert words.count("é") == text.count("é")
        assert spell_out(words, "en") == words
