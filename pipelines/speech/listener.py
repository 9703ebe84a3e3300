"""A lips model together with the speech encoder that it listens through."""

from dataclasses import dataclass

import numpy as np

from lipsync_models.hearing import WINDOW, hear
from lipsync_models.lips import Lips
from lipsync_models.speech_encoder import HOP, RATE, SpeechEncoder
from pipelines.media.timing import between_rows
from pipelines.speech.spoken import Speech

_BLOCK = 32 * WINDOW  # in steps


@dataclass(frozen=True, eq=False)
class Listener:
    lips: Lips
    encoder: SpeechEncoder

    def __call__(self, speech: np.ndarray) -> np.ndarray:
        """The (steps, 4) movements that say a mono 16 kHz track."""
        return hear(speech, self.encoder, self.lips)

    def in_blocks(self, speech: Speech) -> np.ndarray:
        """The same for a track of any length. Each block is heard with a window of its neighbours."""
        if self in speech.movements:
            return speech.movements[self]
        blocks = []
        for first in range(0, len(speech) // HOP + 1, _BLOCK):
            before = min(first, WINDOW)
            samples = speech[(first - before) * HOP : min((first + _BLOCK + WINDOW) * HOP, len(speech))]
            blocks.append(self(samples)[before:][:_BLOCK])
        # Beyond its end a table repeats its last row, which must be the mouth at rest.
        return speech.movements.setdefault(self, np.pad(np.concatenate(blocks), ((0, 1), (0, 0))))


def at_times(steps: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Rows that are given for each step of a track, at other moments."""
    return between_rows(steps, times * RATE)
