"""Visemes: the classes of speech sounds that look alike, by their IPA symbols."""

# ruff: noqa: RUF001

_SOUNDS = (
    "",  # no speech
    "pbm",
    "fv",
    "θð",
    "tdnɾʔ",
    "lɫɬ",
    "sz",
    "ʃʒ",
    "kɡŋhxç",
    "ɹrɚ",
    "w",
    "j",
    "i",
    "ɪᵻ",
    "eɛ",
    "aæ",
    "ɑ",
    "ʌɐ",
    "əɜ",
    "ɔɒ",
    "oʊ",
    "u",
)

COUNT = len(_SOUNDS)
REST, SHUT, LIP_ON_TEETH = 0, 1, 2
UNKNOWN = -1
"""The label of speech whose sounds are not known."""
OF_SYMBOL = {symbol: viseme for viseme, symbols in enumerate(_SOUNDS) for symbol in symbols}
