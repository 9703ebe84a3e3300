"""Synthetic speech from Piper's voices, labelled with the viseme at each moment. Needs the `speech` extra."""

from dataclasses import dataclass

import cv2
import numpy as np

from lipsync_models import audio, visemes
from pipelines.speech.tts.piper_voice import download_voice, import_piper

# Paths in Piper's repository of voices.
FEMALE_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
MALE_VOICE = "en/en_US/john/medium/en_US-john-medium"
LABEL_RATE = 100
"""Viseme labels per second."""

# These have no viseme, and prolong the one before them: the length mark, punctuation and the end token.
_PROLONGING_SYMBOLS = "\N{MODIFIER LETTER TRIANGULAR COLON},.?!$"
_SILENCE_THRESHOLD = 0.04  # a share of the utterance's loudness
_MIN_PAUSE_SECONDS = 0.15
_MAX_CLOSURE_SECONDS = 0.08  # the lips close in silence before a "p" or a "b"


@dataclass(frozen=True, eq=False)
class Utterance:
    """Speech with its visemes. The names of the fields are stored, as columns of cached synthetic speech."""

    pcm: np.ndarray
    """(samples,) int16 at 16 kHz."""
    visemes: np.ndarray
    """(labels,) viseme indices, at `LABEL_RATE`."""


class VisemeVoice:
    """A Piper voice that also tells when it speaks each phoneme. `name` is its path in Piper's repository."""

    def __init__(self, name: str) -> None:
        self._voice = import_piper().PiperVoice.load(download_voice(name), include_alignments=True)

    def say(self, text: str, slowness: float = 1.0) -> list[Utterance]:
        """Return one utterance for each sentence. `slowness` multiplies the length of every phoneme."""
        utterances = []
        settings = import_piper().SynthesisConfig(length_scale=slowness)
        for chunk in self._voice.synthesize(text, settings, include_alignments=True):
            samples = audio.resample(chunk.audio_float_array, audio.SAMPLE_RATE / chunk.sample_rate)
            symbols = [alignment.phoneme for alignment in chunk.phoneme_alignments]
            labels = viseme_labels(samples, symbols, chunk.phoneme_id_samples / chunk.sample_rate)
            utterances.append(Utterance((samples * 24_000).astype(np.int16), labels))
        return utterances


def viseme_labels(samples: np.ndarray, symbols: list[str], token_seconds: np.ndarray) -> np.ndarray:
    """Return (labels,) uint8 visemes at `LABEL_RATE` for 16 kHz speech, from the lengths of Piper's tokens.

    Piper has two tokens for each symbol: the symbol and then a blank. A symbol's token lies at the end of
    its phoneme, and a pause is counted into the symbol after it, so pauses are found from the audio's level.
    """
    hop = audio.SAMPLE_RATE // LABEL_RATE
    levels = samples[: len(samples) // hop * hop].reshape(-1, hop).std(axis=1)
    ends = np.ceil((token_seconds.cumsum() - token_seconds / 2)[::2] * LABEL_RATE).astype(int)
    labels = np.full(len(levels), visemes.REST, np.uint8)
    is_articulating = np.zeros(len(levels), bool)
    start = 0
    viseme = visemes.REST
    for symbol, end in zip(symbols, ends, strict=True):
        if symbol in visemes.VISEME_BY_SYMBOL:
            viseme = visemes.VISEME_BY_SYMBOL[symbol]
            is_articulating[max(start, end - round(_MAX_CLOSURE_SECONDS * LABEL_RATE)) : end] = True
        elif symbol not in _PROLONGING_SYMBOLS:
            continue
        labels[start:end] = viseme
        start = end
    is_quiet = (levels * levels.sum() < _SILENCE_THRESHOLD * (levels**2).sum()).astype(np.uint8)
    # A morphological opening keeps only the runs that are long enough to be pauses.
    pauses = cv2.morphologyEx(is_quiet, cv2.MORPH_OPEN, np.ones((round(_MIN_PAUSE_SECONDS * LABEL_RATE), 1)))
    labels[(pauses.ravel() > 0) & ~is_articulating] = visemes.REST
    return labels
