import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.speech.text.sentences import MAX_SENTENCE_LENGTH, split_sentences


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. Smith paid 3.5 million, e.g. for J. R. Hartley's No. 5.", "Why?", "No.", "So did I.", "Yes!"],
        ["place blue at f two now.", "set red by g nine"],
        ['"Really?" she asked... and left.', "Pens, ink etc. cost more at 5 p.m.", "(So I hear.)", "Fine"],
    ],
)
def test_sentences_end_where_a_reader_would_stop(expected):
    assert list(split_sentences(" ".join(expected))) == expected


def test_an_empty_line_ends_a_sentence_and_punctuation_is_none():
    assert list(split_sentences("Title\n \nOne\nline. ! ...\n\n---")) == ["Title", "One line."]


@given(
    st.lists(st.tuples(st.sampled_from(["a", "word ", "so, ", "End. ", "Dr. ", "7"]), st.integers(1, 300)))
)
def test_any_text_comes_in_short_pieces_with_nothing_lost(runs):
    text = "".join(word * count for word, count in runs)
    pieces = list(split_sentences(text))
    assert all(0 < len(piece) <= MAX_SENTENCE_LENGTH for piece in pieces)
    assert [*filter(str.isalnum, "".join(pieces))] == [*filter(str.isalnum, text)]
