"""Predicting lip movements for an audio track of any length, with a row for each step of 20 ms."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lipsync_models.lip_prediction import BITE_COLUMN, WINDOW_STEPS, predict_articulation, predict_roughly
from lipsync_models.lips import MOVEMENT_SCALES, Lips
from lipsync_models.pretrained.speech_encoder import SAMPLES_PER_STEP, SpeechEncoder
from lipsync_models.timing import SPEECH_RATE
from pipelines.media.timing import interpolate_rows
from pipelines.model_store.references import BUILT_IN, load_model
from pipelines.speech.encoder_weights import load_speech_encoder
from pipelines.speech.track import SpeechTrack

_BLOCK_STEPS = 32 * WINDOW_STEPS  # how much of a track is in memory at once
_ROUGH_CONTEXT_STEPS = 20  # on each side of a window in `predict_roughly`


@dataclass(frozen=True, eq=False)
class LipPredictor:
    """A lips model together with the speech encoder that gives it its features."""

    lips: Lips
    encoder: SpeechEncoder

    @classmethod
    def for_model(cls, lips: Lips, face_models: str | None = None) -> "LipPredictor":
        """Load the encoder that a lips model was trained with. `face_models` is a folder of saved models."""
        return cls(lips, load_speech_encoder(face_models, lips.config.audio_features))

    def __call__(self, speech: np.ndarray) -> np.ndarray:
        """Return the (steps, 4) movements for mono 16 kHz samples that are already in memory."""
        return predict_articulation(speech, self.encoder, self.lips)[:, :BITE_COLUMN]

    def predict_movements(self, speech: SpeechTrack) -> np.ndarray:
        """Return the (steps, 4) movements for a track: its `articulation` without the bite."""
        return self.articulation(speech)[:, :BITE_COLUMN]

    def articulation(self, speech: SpeechTrack) -> np.ndarray:
        """Return the (steps, 5) movements and bite for a track. The result is cached on the track."""
        if self in speech.articulation_cache:
            return speech.articulation_cache[self]
        blocks = []
        for start in range(0, len(speech) // SAMPLES_PER_STEP + 1, _BLOCK_STEPS):
            before = min(start, WINDOW_STEPS)  # each block has a window of context on both sides
            end = min((start + _BLOCK_STEPS + WINDOW_STEPS) * SAMPLES_PER_STEP, len(speech))
            samples = speech[(start - before) * SAMPLES_PER_STEP : end]
            blocks.append(predict_articulation(samples, self.encoder, self.lips)[before:][:_BLOCK_STEPS])
        # Later times get the last row, so add one in which the mouth is at rest.
        return speech.articulation_cache.setdefault(self, np.pad(np.concatenate(blocks), ((0, 1), (0, 0))))

    def predict_roughly(self, speech: SpeechTrack) -> np.ndarray:
        """Return rougher (steps, 4) movements for a third of the work, from windows that hardly overlap."""
        steps = len(speech) // SAMPLES_PER_STEP + 1
        movements = np.zeros((steps + 1, len(MOVEMENT_SCALES)), np.float32)
        for start, stop in pairwise(np.linspace(0, steps, math.ceil(steps / WINDOW_STEPS) + 1).astype(int)):
            before = min(start, _ROUGH_CONTEXT_STEPS)
            end = min((stop + _ROUGH_CONTEXT_STEPS) * SAMPLES_PER_STEP, len(speech))
            samples = speech[(start - before) * SAMPLES_PER_STEP : end]
            if samples.any():
                predicted = predict_roughly(samples, self.encoder, self.lips)
                movements[start:stop] = predicted[before:][: stop - start]
        return movements


def load_lip_predictor(face_models: str | None = None) -> LipPredictor:
    """Load the shipped lips model. Whatever the engine, it is used to tell who is speaking in a video."""
    return LipPredictor.for_model(load_model(BUILT_IN, Lips).network, face_models)


def interpolate_steps(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Interpolate rows that are given for each step of a track at other `times`, in seconds."""
    return interpolate_rows(rows, times * SPEECH_RATE)
