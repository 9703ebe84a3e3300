"""Random changes that a model should learn to ignore."""

from dataclasses import dataclass

import cv2
import numpy as np

from lipsync_models import audio
from pipelines.media.colour import LUMA
from pipelines.utils import affine

# The largest changes of colour at full strength, as shares.
_BRIGHTNESS, _CONTRAST, _SATURATION, _TINT = 0.2, 0.15, 0.25, 0.05
_GREY = np.tile(LUMA, (3, 1))
# In mel bands: a narrow track begins by 350 Hz, and ends between 3 and 7 kHz.
_LOWEST_KEPT, _HIGHEST_KEPT, _DECIBELS_PER_BAND = (0, 7), (56, 78), 12
_BANDS = np.arange(audio.BANDS, dtype=np.float32)[:, None]


@dataclass(frozen=True)
class Augmentation:
    colour: float = 1.0
    """A strength, of which 0 is none."""
    flips: float = 0.5
    """The share that is mirrored."""
    shift: float = 0.02
    """The furthest that a crop is moved, as a share of its side."""
    level_decibels: float = 6.0
    narrow_band: float = 0.2
    """The share that sounds like a telephone, or like a low bit rate."""

    def draw(self, rng: np.random.Generator) -> "Variation":
        brightness, contrast, saturation, *tint = 1 + self.colour * rng.uniform(-1, 1, 6) * (
            _BRIGHTNESS,
            _CONTRAST,
            _SATURATION,
            *[_TINT] * 3,
        )
        mixing = contrast * (_GREY + saturation * (np.eye(3) - _GREY))
        colours = np.c_[mixing, [128 * (1 - contrast)] * 3] * brightness * np.array(tint)[:, None]
        decibels = np.full_like(_BANDS, rng.uniform(-self.level_decibels, self.level_decibels))
        if rng.random() < self.narrow_band:
            outside = np.maximum(rng.uniform(*_LOWEST_KEPT) - _BANDS, _BANDS - rng.uniform(*_HIGHEST_KEPT))
            decibels -= _DECIBELS_PER_BAND * outside.clip(min=0)
        return Variation(colours, rng.random() < self.flips, rng.uniform(-1, 1, 2) * self.shift, decibels)


@dataclass(frozen=True, eq=False)
class Variation:
    """One set of changes, for all the frames and sounds that a model sees together."""

    colours: np.ndarray
    """A (3, 4) affine map of RGB."""
    mirrored: bool
    shift: np.ndarray
    decibels: np.ndarray
    """For each mel band."""

    def frames(self, crops: np.ndarray, frames: np.ndarray, top: int = 0) -> np.ndarray:
        """`crops[frames, top:]`, changed. As one tall picture, each change is a single call."""
        size = crops.shape[1]
        across, down = np.rint(self.shift * size).astype(int).tolist()
        rows = (np.arange(top, size) + down).clip(0, size - 1)
        tall = crops.reshape(-1, size, 3).take((frames[..., None] * size + rows).ravel(), axis=0)
        tall = cv2.transform(tall, self.colours)
        if self.mirrored:
            tall = cv2.flip(tall, 1)
        if across:
            left, right = max(across, 0), max(-across, 0)
            tall = cv2.copyMakeBorder(tall[:, right : size - left], 0, 0, left, right, cv2.BORDER_REPLICATE)
        return tall.reshape(*frames.shape, size - top, size, 3)

    def sounds(self, mels: np.ndarray) -> np.ndarray:
        changed = mels + self.decibels * np.float32(audio.UNITS_PER_DB)
        return np.where(mels > audio.SILENCE, changed, mels).clip(audio.SILENCE, audio.LOUDEST)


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
