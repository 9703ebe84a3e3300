"""A lips model together with the speech encoder that it listens through."""

from dataclasses import dataclass

import numpy as np

from lipsync_models.hearing import hear
from lipsync_models.lips import Lips
from lipsync_models.speech_encoder import RATE, SpeechEncoder
from pipelines.media.timing import between_rows


@dataclass(frozen=True)
class Listener:
    lips: Lips
    encoder: SpeechEncoder

    def __call__(self, speech: np.ndarray) -> np.ndarray:
        """The (steps, 4) movements that say a mono 16 kHz track."""
        return hear(speech, self.encoder, self.lips)


def at_times(steps: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Rows that are given for each step of a track, at other moments."""
    return between_rows(steps, times * RATE)
