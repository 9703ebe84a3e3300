"""A lips model together with the speech encoder that it listens through."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lipsync_models.lip_prediction import BITE, WINDOW, predict_articulation, predict_roughly
from lipsync_models.lips import SPREADS, Lips
from lipsync_models.speech_encoder import HOP, RATE, SpeechEncoder
from pipelines.media.timing import interpolate_rows
from pipelines.model_store.references import BUILT_IN, load_model
from pipelines.speech.encoder_weights import load_speech_encoder
from pipelines.speech.track import SpeechTrack

_BLOCK = 32 * WINDOW  # in steps
_CONTEXT = 20  # steps on each side of a window that is skimmed


@dataclass(frozen=True, eq=False)
class LipPredictor:
    lips: Lips
    encoder: SpeechEncoder

    @classmethod
    def of(cls, lips: Lips, face_models: str | None = None) -> "LipPredictor":
        """Load the encoder that a lips model was trained with."""
        return cls(lips, load_speech_encoder(face_models, lips.config.audio_features))

    def __call__(self, speech: np.ndarray) -> np.ndarray:
        """The (steps, 4) movements that say a mono 16 kHz track."""
        return predict_articulation(speech, self.encoder, self.lips)[:, :BITE]

    def predict_movements(self, speech: SpeechTrack) -> np.ndarray:
        """Return the (steps, 4) movements that say a track of any length."""
        return self.articulation(speech)[:, :BITE]

    def articulation(self, speech: SpeechTrack) -> np.ndarray:
        """Return those movements and the `BITE`. Each block is heard with a window of its neighbours."""
        if self in speech.movements:
            return speech.movements[self]
        blocks = []
        for first in range(0, len(speech) // HOP + 1, _BLOCK):
            before = min(first, WINDOW)
            samples = speech[(first - before) * HOP : min((first + _BLOCK + WINDOW) * HOP, len(speech))]
            blocks.append(predict_articulation(samples, self.encoder, self.lips)[before:][:_BLOCK])
        # Beyond its end a table repeats its last row, which must be the mouth at rest.
        return speech.movements.setdefault(self, np.pad(np.concatenate(blocks), ((0, 1), (0, 0))))

    def predict_roughly(self, speech: SpeechTrack) -> np.ndarray:
        """Rougher movements for a third of the work, as the windows hardly overlap."""
        steps = len(speech) // HOP + 1
        movements = np.zeros((steps + 1, len(SPREADS)), np.float32)
        for start, stop in pairwise(np.linspace(0, steps, -(-steps // WINDOW) + 1).astype(int)):
            before = min(start, _CONTEXT)
            samples = speech[(start - before) * HOP : min((stop + _CONTEXT) * HOP, len(speech))]
            if samples.any():
                movements[start:stop] = predict_roughly(samples, self.encoder, self.lips)[before:][
                    : stop - start
                ]
        return movements


def load_lip_predictor(face_models: str | None = None) -> LipPredictor:
    """Load the shipped lips model. Whatever the engine, it is used to tell who is speaking in a video."""
    return LipPredictor.of(load_model(BUILT_IN, Lips).network, face_models)


def at_times(steps: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Rows that are given for each step of a track, at other moments."""
    return interpolate_rows(steps, times * RATE)
