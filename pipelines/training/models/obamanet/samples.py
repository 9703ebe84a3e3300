"""What ObamaNet learns from: windows of sound with their mouth shapes, and sketches with their faces."""

import cv2
import numpy as np

from lipsync_models import audio
from lipsync_models.mouth_basis import MouthBasis
from lipsync_models.obamanet import COLUMNS_PER_STEP, STEP_RATE, WINDOW_SECONDS, ObamaNetConfig
from lipsync_models.timing import FPS
from pipelines.dataset.clips import Clip
from pipelines.faces.keypoints import opening, sketched
from pipelines.media.timing import interpolate_rows
from pipelines.training.models.augmentation import Augmentation

_SOUNDS = Augmentation()
_PICTURES = Augmentation(colour=0.3, flips=0, shift=0)
_PACES, _PITCHES = (0.75, 1.2), (0.88, 1.14)  # synthetic voices are faster, and may be anyone's
_GATED_SHARE, _GATE_DECIBELS = 0.25, (30, 50)
_SILENT_SECONDS, _SETTLING_SECONDS = 0.8, 0.25


def heard(
    clip: Clip, basis: MouthBasis, delay_steps: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A window's mel, its shapes, and which of those are known. Beyond the clip is silence, and rest."""
    steps, seconds = WINDOW_SECONDS * STEP_RATE, len(clip) / FPS
    speed = 1 / rng.uniform(*_PACES)
    span = WINDOW_SECONDS * speed
    start = rng.random() * (seconds + 2 * _SILENT_SECONDS - span) - _SILENT_SECONDS
    moments = start + speed * np.arange((steps + delay_steps) * COLUMNS_PER_STEP) / audio.COLUMNS_PER_SECOND
    mel = np.pad(clip.levelled_mel, ((1, 1), (0, 0)), constant_values=audio.SILENCE)
    mel = _varied(interpolate_rows(mel, moments * audio.COLUMNS_PER_SECOND + 1).astype(np.float32), rng)
    times = moments[::COLUMNS_PER_STEP][:steps]
    coefficients, _ = basis.reduce(points := clip.keypoints.points)
    shapes = interpolate_rows(coefficients, times * FPS)
    outside = np.maximum(-times, times - seconds)
    shapes[outside > 0] = coefficients[opening(points).argsort()[: len(clip) // 10]].mean(axis=0)
    return mel, shapes.astype(np.float32), (outside <= 0) | (outside > _SETTLING_SECONDS)


def seen(
    clip: Clip, basis: MouthBasis, config: ObamaNetConfig, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    frame = rng.integers(len(clip), size=1)
    (face,) = _PICTURES.draw(rng).frames(clip.crops, frame)
    return sketched(face, outline_of(clip, int(frame[0]), basis), config), face


def outline_of(clip: Clip, frame: int, basis: MouthBasis) -> np.ndarray:
    """With no more detail than the coefficients hold, as that is all that a dub will have."""
    return clip.keypoints.in_picture(basis.restore(*basis.reduce(clip.keypoints.points[frame])), frame)


def _varied(mel: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    stretch = np.array([[rng.uniform(*_PITCHES), 0, 0], [0, 1, 0]])
    mel = cv2.warpAffine(mel, stretch, mel.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    if rng.random() < _GATED_SHARE:  # as in a dub track, whose pauses hold no breath and no room
        loudest = mel.max(axis=1)
        mel[loudest < loudest.max() - rng.uniform(*_GATE_DECIBELS) * audio.UNITS_PER_DB] = audio.SILENCE
    return _SOUNDS.draw(rng).sounds(mel.T).T
