"""A voice from `lipsync train voice`: the reader, and WORLD to make its frames heard."""

import math
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lipsync_models.audio import SAMPLE_RATE
from lipsync_models.reader import Reader
from pipelines.model_store.references import load_model
from pipelines.speech.text.spelling import APOSTROPHE, PAUSES, spell_out
from pipelines.speech.tts import vocoder
from pipelines.speech.tts.voices import refuse_characters

_PAUSE_SECONDS = 0.1  # beside the silence that each phrase begins and ends with
_PEAK = 0.95


@dataclass(frozen=True, eq=False)
class TrainedVoice:
    reader: Reader
    name: str
    sample_rate: int = SAMPLE_RATE

    @property
    def language(self) -> str:
        return self.reader.config.language.partition("_")[0]

    def check(self, text: str) -> None:
        self._spelled(text)

    def say(self, sentence: str, pace: float = 1.0) -> np.ndarray:
        parts = [np.zeros(0, np.float32)]
        for phrase in self.phrases(sentence):
            parts += [
                self._said(phrase, pace),
                np.zeros(round(_PAUSE_SECONDS * SAMPLE_RATE / pace), np.float32),
            ]
        samples = np.concatenate(parts[:-1] or parts)
        return samples * np.float32(_PEAK / abs(samples).max(initial=_PEAK))

    def phrases(self, sentence: str) -> Iterator[str]:
        """None is longer than the lines that it has learnt from. A mark that those lacked becomes a pause."""
        config, text = self.reader.config, self._spelled(sentence)
        if APOSTROPHE not in config.alphabet:
            text = text.replace(APOSTROPHE, "")
        if len(text) <= config.longest_text and set(text) <= set(config.alphabet):
            yield from filter(None, [text])
            return
        for words, mark in re.findall(f"([^ {PAUSES}][^{PAUSES}]*)(.?)", text):
            clause = words + mark * (mark in config.alphabet)
            yield from _wrapped(clause, config.longest_text) if " " in config.alphabet else clause.split()

    def _spelled(self, text: str) -> str:
        config = self.reader.config
        text = spell_out(text, config.language)
        unknown = (each for each in text if each not in f"{config.alphabet} {PAUSES}{APOSTROPHE}")
        refuse_characters(unknown, ", which its transcripts lacked")
        return text

    def _said(self, phrase: str, pace: float) -> np.ndarray:
        return vocoder.synthesise(self.reader.read(phrase).numpy(), pace)


def load_trained_voice(reference: str) -> TrainedVoice:
    model = load_model(reference, Reader)
    return TrainedVoice(model.network, f"char2wav {model.name}")


def _wrapped(text: str, longest: int) -> list[str]:
    """As few pieces as can be, and as even."""
    fewest = len(textwrap.wrap(text, longest, break_long_words=False))
    tries = (
        textwrap.wrap(text, width, break_long_words=False)
        for width in range(math.ceil(len(text) / fewest) - 1 or 1, longest + 1)
    )
    return next(pieces for pieces in tries if len(pieces) <= fewest)
