"""Making new words out of old: short pieces of speech, joined where the mouth has much the same shape.

With few sentences to learn from, a model that gets only whole ones learns the sentences and not their sounds.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipsync_models.audio import SAMPLES_PER_FRAME
from lipsync_models.timing import FPS

LabelledSpeech = tuple[np.ndarray, np.ndarray]
"""Audio samples, with the (frames, 4) movements of the mouth that speaks them."""

_SPLICED_FRAMES = 8 * FPS
_MIN_PIECE_FRAMES = 3
_MAX_PIECE_FRAMES = 9
_CANDIDATES_PER_JOIN = 12
_AUDIBLE_SHARE = 0.2  # of a clip's loudest speech
_MOVEMENT_WEIGHTS = np.array([2, 1, 0.5, 0.5])
_HALF_FRAME_SAMPLES = SAMPLES_PER_FRAME // 2
_FADE_IN = np.linspace(0, 1, 40, dtype=np.float32)


def splice(clips: Sequence[LabelledSpeech], rng: np.random.Generator) -> LabelledSpeech:
    """Return about eight seconds of new speech, joined from pieces of these clips."""
    starts = [
        (pcm, movements, index) for pcm, movements in clips for index in _speech_frames(pcm, len(movements))
    ]
    audio_pieces = []
    movement_pieces: list[np.ndarray] = []
    wanted = np.zeros(4)
    while sum(map(len, movement_pieces)) < _SPLICED_FRAMES:
        candidates = [starts[index] for index in rng.integers(len(starts), size=_CANDIDATES_PER_JOIN)]
        distances = [abs(movements[index] - wanted) @ _MOVEMENT_WEIGHTS for _, movements, index in candidates]
        pcm, movements, first = candidates[np.argmin(distances)]
        stop = first + rng.integers(_MIN_PIECE_FRAMES, _MAX_PIECE_FRAMES + 1)
        # A frame's audio lies half before it and half after.
        piece = pcm[
            first * SAMPLES_PER_FRAME - _HALF_FRAME_SAMPLES : stop * SAMPLES_PER_FRAME - _HALF_FRAME_SAMPLES
        ]
        piece = piece.astype(np.float32)
        piece[: len(_FADE_IN)] *= _FADE_IN
        piece[-len(_FADE_IN) :] *= _FADE_IN[::-1]
        audio_pieces.append(piece)
        movement_pieces.append(movements[first:stop])
        wanted = movements[stop]
    return np.concatenate(audio_pieces)[_HALF_FRAME_SAMPLES:], np.concatenate(movement_pieces)


def _speech_frames(pcm: np.ndarray, frame_count: int) -> np.ndarray:
    """Return the frames at which a piece may start: amid speech, or rest would be joined to rest for ever."""
    levels = pcm[: frame_count * SAMPLES_PER_FRAME].reshape(frame_count, -1).std(axis=1)
    peaks = sliding_window_view(levels, 4).max(axis=1)
    starts = np.arange(1, frame_count - _MAX_PIECE_FRAMES)
    quieter_side = np.minimum(peaks[(starts - 3).clip(0)], peaks[starts])
    return starts[quieter_side >= _AUDIBLE_SHARE * quieter_side.max()]
