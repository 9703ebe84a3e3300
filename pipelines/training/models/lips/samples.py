"""Windows of sound with what a mouth does in them, varied so that each speaker stands for many."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from lipsync_models import audio, speech_encoder, visemes
from lipsync_models.lip_prediction import WINDOW
from lipsync_models.speech_encoder import HOP, RATE
from lipsync_models.timing import FPS
from pipelines.dataset.clips import Clip
from pipelines.media.colour import LUMA
from pipelines.media.timing import interpolate_rows
from pipelines.speech.tts.visemes import LABEL_RATE, Utterance
from pipelines.training.models.lips import acoustics
from pipelines.training.models.lips.splicing import spliced

# Playing faster raises the voice; a faster tempo does not.
_SPEEDS, _TEMPOS = (0.8, 1.25), (0.8, 1.25)
_SPLICED_SHARE = 0.4
_CLEAN_SHARE = 0.4  # noise hides the breath that lips part for
_APERTURE_COLUMNS, _APERTURE_ROWS = 24, 8


class Window(NamedTuple):
    mel: Tensor
    clean_mel: Tensor
    """The same speech without the added room, noise and microphone. A teacher hears this one."""
    movements: np.ndarray
    seen: np.ndarray
    """The steps for which the movements are known."""
    visemes: np.ndarray
    """Negative where they are not known."""


def filmed(takes: Sequence[tuple[np.ndarray, np.ndarray]], rng: np.random.Generator) -> Window:
    """Cut a window from the first of one speaker's takes, or splice it from all of them.

    A take is a clip's samples, with a movement for each of its frames.
    """
    pcm, movements = spliced(takes, rng) if rng.random() < _SPLICED_SHARE else takes[0]
    mel, clean_mel, times = _varied(pcm, rng)
    frames = times * FPS
    seen = (frames >= 0) & (frames < len(movements))
    return Window(mel, clean_mel, interpolate_rows(movements, frames), seen, np.full(WINDOW, visemes.UNKNOWN))


def spoken(utterance: Utterance, rng: np.random.Generator) -> Window:
    """Cut a window from speech that has no picture."""
    mel, clean_mel, times = _varied(utterance.pcm, rng)
    padded = np.pad(utterance.visemes, 1, constant_values=visemes.REST)
    labels = padded.take(np.rint(times * LABEL_RATE).astype(int) + 1, mode="clip")
    return Window(mel, clean_mel, np.zeros((WINDOW, 4)), np.zeros(WINDOW, bool), labels)


def speechless(rng: np.random.Generator) -> Window:
    mel = speech_encoder.log_mel(torch.from_numpy(acoustics.no_speech(WINDOW * HOP, rng))[None])[0]
    return Window(mel, mel, np.zeros((WINDOW, 4)), np.ones(WINDOW, bool), np.full(WINDOW, visemes.REST))


def widest_mouth(
    clip: Clip, movements: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pick the most open of a few frames. Return its movement, places in its aperture, and their tones."""
    frame = max(rng.integers(len(clip), size=6), key=lambda index: clip.shapes[index, 0])
    upper, lower = cv2.resize(clip.aperture[frame], (_APERTURE_COLUMNS, 2))
    down = np.linspace(0.15, 0.85, _APERTURE_ROWS, dtype=np.float32)[:, None]
    points = upper + down[..., None] * (lower - upper)
    rgb = cv2.remap(clip.crops[frame], points[..., 0], points[..., 1], cv2.INTER_CUBIC) + np.float32(1)
    gaps = np.linalg.norm(lower - upper, axis=1)
    gaps *= max(clip.shapes[frame, 0], 0) / max(gaps.max(), 1e-6)
    across = np.broadcast_to(np.linspace(0, 1, _APERTURE_COLUMNS), rgb.shape[:2])
    side = len(clip.crops[frame]) // 3
    face = cv2.getRectSubPix(clip.crops[frame], (side, side), points.mean(axis=(0, 1))).mean(axis=(0, 1)) + 1
    tint = face / (face @ LUMA) - 1
    colourfulness = (rgb / (rgb @ LUMA)[..., None] - 1) @ tint / (tint @ tint + 1e-3)
    tones = np.dstack([(rgb @ LUMA) / (face @ LUMA), colourfulness])
    return movements[frame], np.dstack([across, down * gaps, (1 - down) * gaps]), tones


def _varied(pcm: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor, np.ndarray]:
    """Cut a random window, and change its voice and its pace.

    Returns its mel in some room, its clean mel, and the moments of `pcm` that its steps show.
    """
    speed, tempo = (np.exp(rng.uniform(*np.log(limits))) for limits in (_SPEEDS, _TEMPOS))
    heard = int(WINDOW * tempo / 5) * 5 * HOP  # round lengths keep the Fourier transforms fast
    taken = int(heard * speed / 800) * 800
    margin = min(0.2 * len(pcm), audio.SAMPLE_RATE)
    start = round(rng.uniform(margin, len(pcm) - margin) - taken / 2)
    part = pcm[max(start, 0) : start + taken].astype(np.float32)
    samples = audio.stretched(np.pad(part, (max(-start, 0), taken))[:taken], heard / taken)
    mel = clean_mel = _paced_mel(samples)
    if rng.random() >= _CLEAN_SHARE:
        mel = _paced_mel(acoustics.as_recorded(samples, rng))
    return mel, clean_mel, start / audio.SAMPLE_RATE + np.arange(WINDOW) / RATE * (taken / HOP / WINDOW)


def _paced_mel(samples: np.ndarray) -> Tensor:
    """Return the mel of some samples, stretched or squeezed in time to fill a window."""
    mel = speech_encoder.log_mel(torch.from_numpy(samples)[None])[0]
    columns = torch.arange(2 * WINDOW) * (len(samples) / HOP / WINDOW)
    before = columns.long().clamp(max=mel.shape[1] - 2)
    return mel[:, before].lerp(mel[:, before + 1], (columns - before).clamp(max=1))
