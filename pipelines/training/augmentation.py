"""Random changes that a model should learn to ignore."""

import cv2
import numpy as np

from lipsync_models import audio
from pipelines import affine


def shifted(crops: np.ndarray, x: float, y: float) -> np.ndarray:
    """(frames, size, size, 3) crops, moved by so many pixels."""
    move = affine.translation(x, y)
    return np.stack(
        [cv2.warpAffine(crop, move, crop.shape[:2], borderMode=cv2.BORDER_REPLICATE) for crop in crops]
    )


def at_random_level(mels: np.ndarray, decibels: float, rng: np.random.Generator) -> np.ndarray:
    change = np.float32(rng.uniform(-decibels, decibels) * audio.UNITS_PER_DB)
    return np.where(mels > audio.SILENCE, mels + change, mels).clip(audio.SILENCE, audio.LOUDEST)
