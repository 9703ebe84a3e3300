"""Visemes: the classes of phonemes that look alike on the lips."""

# ruff: noqa: RUF001

# The IPA symbols of each viseme. The order is that of a lips model's logits, and must not change.
_PHONEMES = (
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

COUNT = len(_PHONEMES)
REST = 0
SHUT = 1
LIP_ON_TEETH = 2
UNKNOWN = -1
"""The label of speech whose phonemes are not known."""
VISEME_BY_SYMBOL = {symbol: viseme for viseme, symbols in enumerate(_PHONEMES) for symbol in symbols}
"""Maps an IPA symbol to its viseme."""
