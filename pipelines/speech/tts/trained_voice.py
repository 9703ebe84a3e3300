"""A voice from `lipsync train voice`: a `Reader` predicts frames from text, and WORLD makes them audio."""

import math
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lipsync_models.audio import SAMPLE_RATE
from lipsync_models.reader import Reader
from pipelines.model_store.identity import ModelIdentity
from pipelines.model_store.references import load_model
from pipelines.speech.text.characters import refuse_characters
from pipelines.speech.text.spelling import APOSTROPHE, PAUSES, spell_out
from pipelines.speech.tts import vocoder

_PHRASE_PAUSE_SECONDS = 0.1  # in addition to the silence that each phrase begins and ends with
_MAX_PEAK = 0.95


@dataclass(frozen=True, eq=False)
class TrainedVoice:
    """A `Voice` that speaks with a trained `Reader`."""

    reader: Reader
    name: str
    sample_rate: int = SAMPLE_RATE

    @property
    def language(self) -> str:
        """The language of the transcripts that it was trained on, without a region."""
        return self.reader.config.language.partition("_")[0]

    def check(self, text: str) -> None:
        """Refuse characters that have no words, and letters that its transcripts lacked."""
        self._normalise(text)

    def say(self, sentence: str, pace: float = 1.0) -> np.ndarray:
        """Return (samples,) float32 of the sentence, spoken phrase by phrase."""
        pause = np.zeros(round(_PHRASE_PAUSE_SECONDS * SAMPLE_RATE / pace), np.float32)
        pieces = []
        for phrase in self.phrases(sentence):
            pieces += [vocoder.synthesise(self.reader.read(phrase).numpy(), pace), pause]
        samples = np.concatenate(pieces[:-1]) if pieces else np.zeros(0, np.float32)
        return samples * np.float32(_MAX_PEAK / abs(samples).max(initial=_MAX_PEAK))

    def phrases(self, sentence: str) -> Iterator[str]:
        """Normalise a sentence, and split it into phrases no longer than the lines that it was trained on.

        A punctuation mark that those lines lacked ends a phrase, and so becomes a pause.
        """
        alphabet, max_length = self.reader.config.alphabet, self.reader.config.longest_text
        text = self._normalise(sentence)
        if APOSTROPHE not in alphabet:
            text = text.replace(APOSTROPHE, "")
        if text and len(text) <= max_length and set(text) <= set(alphabet):
            yield text
            return
        for words, mark in re.findall(f"([^ {PAUSES}][^{PAUSES}]*)(.?)", text):
            clause = words + mark if mark in alphabet else words
            yield from _wrap_evenly(clause, max_length) if " " in alphabet else clause.split()

    def _normalise(self, text: str) -> str:
        text = spell_out(text, self.reader.config.language)
        known = f"{self.reader.config.alphabet} {PAUSES}{APOSTROPHE}"
        refuse_characters(
            (letter for letter in text if letter not in known), ", which its transcripts lacked"
        )
        return text


def load_trained_voice(reference: str) -> TrainedVoice:
    """Load a voice from a REF. Its name is `char2wav`, its registry URI if it has one, and its digest."""
    model = load_model(reference, Reader)
    label = f"char2wav {model.version}" if model.version else "char2wav"
    return TrainedVoice(model.network, ModelIdentity(model.digest, label).to_stored())


def _wrap_evenly(text: str, max_length: int) -> list[str]:
    """Split text between words into as few pieces as possible, of lengths that are as even as possible."""
    fewest = len(textwrap.wrap(text, max_length, break_long_words=False))
    min_width = max(math.ceil(len(text) / fewest) - 1, 1)
    wrappings = (
        textwrap.wrap(text, width, break_long_words=False) for width in range(min_width, max_length + 1)
    )
    return next(pieces for pieces in wrappings if len(pieces) <= fewest)
