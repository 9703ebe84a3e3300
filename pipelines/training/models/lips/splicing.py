"""New words out of old: scraps of speech, joined where the mouth has much the same shape.

A model that hears only whole sentences learns the sentences, when there are few, and not their sounds.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipsync_models.audio import SAMPLES_PER_FRAME
from lipsync_models.timing import FPS

_FRAMES = 8 * FPS
_SHORTEST_SCRAP, _LONGEST_SCRAP = 3, 9
_CANDIDATES = 12
_AUDIBLE = 0.2
_IMPORTANCE = np.array([2, 1, 0.5, 0.5])
_HALF_FRAME = SAMPLES_PER_FRAME // 2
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
        sound = pcm[first * SAMPLES_PER_FRAME - _HALF_FRAME : stop * SAMPLES_PER_FRAME - _HALF_FRAME].astype(
            np.float32
        )
        sound[: len(_EDGE)] *= _EDGE
        sound[-len(_EDGE) :] *= _EDGE[::-1]
        sounds.append(sound)
        scraps.append(movements[first:stop])
        wanted = movements[stop]
    return np.concatenate(sounds)[_HALF_FRAME:], np.concatenate(scraps)


def _spoken(pcm: np.ndarray, frames: int) -> np.ndarray:
    """The frames at which a scrap may start: amid speech, or rest would be joined to rest for ever."""
    levels = pcm[: frames * SAMPLES_PER_FRAME].reshape(frames, -1).std(axis=1)
    starts = np.arange(1, frames - _LONGEST_SCRAP)
    around = np.minimum(
        *(sliding_window_view(levels, 4).max(axis=1)[at] for at in ((starts - 3).clip(0), starts))
    )
    return starts[around >= _AUDIBLE * around.max()]
