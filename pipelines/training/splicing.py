"""New words out of old: scraps of speech, joined where the mouth has much the same shape.

A model that hears only whole sentences learns the sentences, when there are few, and not their sounds.
"""

from collections.abc import Sequence

import numpy as np
import torch

from lipsync_models.audio import SAMPLE_RATE
from lipsync_models.speech_encoder import HOP, levels, loudness
from lipsync_models.timing import FPS

_FRAMES = 8 * FPS
_SHORTEST_SCRAP, _LONGEST_SCRAP = 3, 9
_CANDIDATES = 12
_AUDIBLE = 0.2
_IMPORTANCE = np.array([2, 1, 0.5, 0.5])
_SAMPLES_PER_FRAME = SAMPLE_RATE // FPS
_EDGE = np.linspace(0, 1, 40, dtype=np.float32)


def spliced(
    takes: Sequence[tuple[np.ndarray, np.ndarray]], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Samples and a movement for each frame, from takes that are such pairs."""
    starts = [(pcm, movements, frame) for pcm, movements in takes for frame in _spoken(pcm, len(movements))]
    scraps: list[np.ndarray] = []
    sounds, wanted = [], np.zeros(4)
    while sum(map(len, scraps)) < _FRAMES:
        candidates = (starts[index] for index in rng.integers(len(starts), size=_CANDIDATES))
        pcm, movements, first = min(
            candidates, key=lambda start: abs(start[1][start[2]] - wanted) @ _IMPORTANCE
        )
        stop = first + rng.integers(_SHORTEST_SCRAP, _LONGEST_SCRAP + 1)
        # A frame's sound lies half before it and half after.
        sound = pcm[first * _SAMPLES_PER_FRAME - HOP : stop * _SAMPLES_PER_FRAME - HOP].astype(np.float32)
        sound[: len(_EDGE)] *= _EDGE
        sound[-len(_EDGE) :] *= _EDGE[::-1]
        sounds.append(sound)
        scraps.append(movements[first:stop])
        wanted = movements[stop]
    return np.concatenate(sounds)[HOP:], np.concatenate(scraps)


def _spoken(pcm: np.ndarray, frames: int) -> range:
    """The frames at which a scrap may start: from the first sound to shortly before the last."""
    samples = torch.from_numpy(pcm.astype(np.float32))[None]
    audible = (levels(samples) >= _AUDIBLE * loudness(samples).where(samples.any(), 0))[0].nonzero() * HOP
    first, last = (int(sample) // _SAMPLES_PER_FRAME for sample in (audible[0], audible[-1]))
    stop = max(min(last - _SHORTEST_SCRAP, frames - _LONGEST_SCRAP), 2)
    return range(min(max(first, 1), stop - 1), stop)
