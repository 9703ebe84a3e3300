"""Running a lips model on an audio track, to get the articulation of a mouth that says it.

The track is split into phrases at long silences. Each phrase is predicted in windows that overlap by half
and are cross-faded. The predicted visemes then correct the movements, because regression alone hedges: it
neither quite shuts the lips on p, b and m, nor quite rests them away from speech. A step is 20 ms.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, conv1d, max_pool1d, pad

from lipsync_models import visemes
from lipsync_models.lips import MOVEMENT_SCALES, Lips
from lipsync_models.pretrained.speech_encoder import SAMPLES_PER_STEP, SpeechEncoder, loudness, step_levels
from lipsync_models.timing import SPEECH_RATE

WINDOW_STEPS = 160
"""How many steps the model is given at once, in training too."""

BITE_COLUMN = len(MOVEMENT_SCALES)
"""The column that follows the four movements: how far, from 0 to 1, the lower lip is under the teeth."""

_STRIDE_STEPS = WINDOW_STEPS // 2
_BATCH_SIZE = 8  # windows
# The probabilities of a viseme at which it begins to show, and at which it shows in full.
_SHUT_PROBABILITIES = (0.3, 0.7)
_BITE_PROBABILITIES = (0.25, 0.7)
_SILENCE_LEVEL = 10 ** (-45 / 20)  # relative to the loudness of the track
_PHRASE_MARGIN_STEPS = SPEECH_RATE // 2  # how far into a silence the lips may still move
# How far before and after speech they may move during noise, which may be a breath.
_STEPS_BEFORE_SPEECH = SPEECH_RATE * 4 // 5
_STEPS_AFTER_SPEECH = SPEECH_RATE * 2 // 5
_SYLLABLE_STEPS = 9
_MIN_PARTING_STEPS = 5  # the lips stay shut between two closures that are nearer than this


@torch.inference_mode()
def predict_articulation(samples: np.ndarray, encoder: SpeechEncoder, lips: Lips) -> np.ndarray:
    """Return the (steps, 5) articulation for mono 16 kHz samples: the four movements, and then the bite.

    Each phrase is predicted alone, in windows that are counted from its own start and brought to one level.
    So neither the track's level nor the silence round a phrase changes its movements.
    """
    steps = len(samples) // SAMPLES_PER_STEP + 1
    padded = pad(
        torch.from_numpy(samples),
        (WINDOW_STEPS * SAMPLES_PER_STEP, (WINDOW_STEPS + steps) * SAMPLES_PER_STEP - len(samples)),
    )
    articulation = torch.zeros(len(padded) // SAMPLES_PER_STEP, BITE_COLUMN + 1)
    for start, stop in _find_phrases(padded):
        predicted = _predict_phrase(padded[start * SAMPLES_PER_STEP : stop * SAMPLES_PER_STEP], encoder, lips)
        movements, probabilities = predicted.split([len(MOVEMENT_SCALES), visemes.COUNT], dim=1)
        articulation[start:stop] = _apply_visemes(movements, probabilities) * _fade_at_ends(stop - start)
    return articulation[WINDOW_STEPS:][:steps].numpy()


@torch.inference_mode()
def predict_roughly(samples: np.ndarray, encoder: SpeechEncoder, lips: Lips) -> np.ndarray:
    """Return the (steps, 4) movements for about one window of samples, from a single forward pass.

    They are good enough to compare with a mouth, but not to drive one.
    """
    padded = pad(torch.from_numpy(samples), (0, SAMPLES_PER_STEP - len(samples) % SAMPLES_PER_STEP))
    movements, logits = lips(encoder(padded[None].to(next(lips.parameters()).device)))
    articulation = _apply_visemes(movements.mean(dim=0)[0].cpu(), logits.softmax(dim=2)[0].cpu())
    return articulation[:, :BITE_COLUMN].numpy()


def _find_phrases(samples: Tensor) -> list[list[int]]:
    """Return the start and stop step of each run of audible steps, with its margins.

    The samples must begin and end with more silence than a margin.
    """
    audible = (step_levels(samples[None]) > _SILENCE_LEVEL * loudness(samples[None])).float()
    in_phrase = _moving_max(audible, 2 * _PHRASE_MARGIN_STEPS + 1)[0]
    return in_phrase.diff().nonzero().add(1).reshape(-1, 2).tolist()


def _predict_phrase(samples: Tensor, encoder: SpeechEncoder, lips: Lips) -> Tensor:
    """Return a row for each step: the ensemble's mean movement, and then each viseme's probability."""
    padded = pad(samples, (_STRIDE_STEPS * SAMPLES_PER_STEP, WINDOW_STEPS * SAMPLES_PER_STEP - 1))
    windows = padded.unfold(0, WINDOW_STEPS * SAMPLES_PER_STEP, _STRIDE_STEPS * SAMPLES_PER_STEP)
    # Window i is added to strides i and i + 1. Hann windows that overlap by half sum to 1.
    strides = torch.zeros(len(windows) + 1, _STRIDE_STEPS, len(MOVEMENT_SCALES) + visemes.COUNT)
    for first in range(0, len(windows), _BATCH_SIZE):
        batch = windows[first : first + _BATCH_SIZE].to(next(lips.parameters()).device)
        movements, logits = lips(encoder(batch))
        predicted = torch.cat([movements.mean(dim=0), logits.softmax(dim=2)], dim=2).cpu()
        tapered = predicted * torch.hann_window(WINDOW_STEPS)[:, None]
        for index, half in enumerate(tapered.split(_STRIDE_STEPS, dim=1)):
            strides[first + index :][: len(batch)] += half
    return strides[1:].flatten(0, 1)[: len(samples) // SAMPLES_PER_STEP]


def _apply_visemes(movements: Tensor, probabilities: Tensor) -> Tensor:
    """Combine (steps, 4) movements and (steps, visemes) probabilities into (steps, 5) articulation."""
    movements = _remove_jitter(movements)
    shut = _consonant_strength(probabilities[:, visemes.SHUT], *_SHUT_PROBABILITIES)
    bite = _consonant_strength(probabilities[:, visemes.LIP_ON_TEETH], *_BITE_PROBABILITIES) * (1 - shut)
    opening = movements[:, 0].clamp(min=0) * (1 - shut)

    speech = _moving_mean(1 - probabilities[None, :, visemes.REST], _SYLLABLE_STEPS)
    near_speech = max_pool1d(
        pad(speech, (_STEPS_AFTER_SPEECH, _STEPS_BEFORE_SPEECH)),
        _STEPS_AFTER_SPEECH + _STEPS_BEFORE_SPEECH + 1,
        stride=1,
    )
    activity = _moving_mean(((near_speech - 0.3) / 0.3).clamp(0, 1), _SYLLABLE_STEPS)
    return torch.column_stack([opening, movements[:, 1:], bite]) * activity.T


def _remove_jitter(movements: Tensor) -> Tensor:
    """Average each step of (steps, 4) movements with its two neighbours."""
    measures = pad(movements.T[:, None], (1, 1), "replicate")
    return conv1d(measures, torch.tensor([[[0.3, 0.4, 0.3]]]))[:, 0].T


def _consonant_strength(probability: Tensor, begins_at: float, full_at: float) -> Tensor:
    """Turn the probability of a consonant at each step into how far the lips have formed it, from 0 to 1."""
    # Lips close a step before the consonant is audible. That also makes the briefest closure last a frame.
    early = max_pool1d(pad(probability[None], (0, 1)), 2, stride=1)
    # Fill short gaps: between two closures that nearly touch, lips that parted would only seem to snap.
    joined = -_moving_max(-_moving_max(early, _MIN_PARTING_STEPS), _MIN_PARTING_STEPS)
    return ((_moving_mean(joined, 3)[0] - begins_at) / (full_at - begins_at)).clamp(0, 1)


def _moving_max(row: Tensor, steps: int) -> Tensor:
    return max_pool1d(row, steps, stride=1, padding=steps // 2)


def _moving_mean(row: Tensor, steps: int) -> Tensor:
    return avg_pool1d(row, steps, stride=1, padding=steps // 2)


def _fade_at_ends(steps: int) -> Tensor:
    """Return (steps, 1) gains that rise from 0 to 1 over the outer half of each margin of a phrase."""
    from_ends = torch.minimum(torch.arange(steps), torch.arange(steps).flip(0))
    return (from_ends / (_PHRASE_MARGIN_STEPS / 2)).clamp(max=1)[:, None]
