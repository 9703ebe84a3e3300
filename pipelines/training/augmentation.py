"""Random changes that a model should learn to ignore."""

import cv2
import numpy as np

from lipsync_models import audio
from pipelines import affine


def jittered(crops: np.ndarray, pixels: float, rng: np.random.Generator) -> np.ndarray:
    """(frames, size, size, 3) crops, each moved by about so many pixels."""
    if not pixels:
        return crops
    moves = (affine.translation(*rng.normal(0, pixels, 2)) for _ in crops)
    return np.stack(
        [
            cv2.warpAffine(crop, move, crop.shape[:2], borderMode=cv2.BORDER_REPLICATE)
            for crop, move in zip(crops, moves, strict=True)
        ]
    )


def at_random_level(mels: np.ndarray, decibels: float, rng: np.random.Generator) -> np.ndarray:
    change = np.float32(rng.uniform(-decibels, decibels) * audio.UNITS_PER_DB)
    return np.where(mels > audio.SILENCE, mels + change, mels).clip(audio.SILENCE, audio.LOUDEST)
