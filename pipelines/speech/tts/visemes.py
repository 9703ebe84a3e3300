"""Synthetic speech from Piper's voices, with the viseme at each moment. Needs the `speech` extra."""

from dataclasses import dataclass

import cv2
import numpy as np

from lipsync_models import audio, visemes
from pipelines.speech.tts.piper_voice import fetch_files, import_piper

WOMAN, MAN = "en/en_US/ljspeech/medium/en_US-ljspeech-medium", "en/en_US/john/medium/en_US-john-medium"
LABEL_RATE = 100

_PROLONGING = "\N{MODIFIER LETTER TRIANGULAR COLON},.?!$"
_QUIET, _SHORTEST_PAUSE_SECONDS, _LONGEST_CLOSURE_SECONDS = 0.04, 0.15, 0.08


@dataclass(frozen=True, eq=False)
class Utterance:
    pcm: np.ndarray
    """16-bit, at 16 kHz."""
    visemes: np.ndarray
    """`LABEL_RATE` to the second."""


class VisemeVoice:
    def __init__(self, name: str) -> None:
        piper = import_piper()
        self._voice = piper.PiperVoice.load(fetch_files(name), include_alignments=True)
        self._settings = piper.SynthesisConfig

    def say(self, text: str, slowness: float = 1.0) -> list[Utterance]:
        """One utterance for each sentence."""
        utterances = []
        for chunk in self._voice.synthesize(text, self._settings(length_scale=slowness), True):
            samples = audio.stretched(chunk.audio_float_array, audio.SAMPLE_RATE / chunk.sample_rate)
            symbols = [alignment.phoneme for alignment in chunk.phoneme_alignments]
            labels = viseme_labels(samples, symbols, chunk.phoneme_id_samples / chunk.sample_rate)
            utterances.append(Utterance((samples * 24_000).astype(np.int16), labels))
        return utterances


def viseme_labels(samples: np.ndarray, symbols: list[str], token_seconds: np.ndarray) -> np.ndarray:
    """Label speech from the lengths of Piper's tokens, which are each symbol and then a blank.

    A symbol's token lies at the end of its sound, and a pause counts into the symbol after it.
    """
    hop = audio.SAMPLE_RATE // LABEL_RATE
    levels = samples[: len(samples) // hop * hop].reshape(-1, hop).std(axis=1)
    ends = np.ceil((token_seconds.cumsum() - token_seconds / 2)[::2] * LABEL_RATE).astype(int)
    labels, spoken = np.full(len(levels), visemes.REST, np.uint8), np.zeros(len(levels), bool)
    start, viseme = 0, visemes.REST
    for symbol, end in zip(symbols, ends, strict=True):
        if symbol in visemes.OF_SYMBOL:
            viseme = visemes.OF_SYMBOL[symbol]
            spoken[max(start, end - round(_LONGEST_CLOSURE_SECONDS * LABEL_RATE)) : end] = True
        elif symbol not in _PROLONGING:
            continue
        labels[start:end], start = viseme, end
    quiet = (levels * levels.sum() < _QUIET * (levels**2).sum()).astype(np.uint8)
    pauses = cv2.morphologyEx(
        quiet, cv2.MORPH_OPEN, np.ones((round(_SHORTEST_PAUSE_SECONDS * LABEL_RATE), 1))
    )
    labels[(pauses.ravel() > 0) & ~spoken] = visemes.REST
    return labels
