"""From a whole sound track to the movements of a mouth that says it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, conv1d, max_pool1d, pad

from lipsync_models import visemes
from lipsync_models.lips import SPREADS, Lips
from lipsync_models.speech_encoder import HOP, RATE, SpeechEncoder, levels, loudness

WINDOW = 160
"""The steps that the model hears at once, in training too."""

BITE = len(SPREADS)
"""The column that follows the four movements: how far, from 0 to 1, the lower lip is under the teeth."""

_STRIDE = WINDOW // 2
_WINDOWS_AT_ONCE = 8
# The probabilities of a viseme at which it begins to show, and shows in full.
_SHUTTING, _BITING = (0.3, 0.7), (0.25, 0.7)
_SILENT = 10 ** (-45 / 20)  # beside the level of the track
# In steps.
_REACH = RATE // 2  # how far into a silence the lips may still move
_BEFORE_SPEECH, _AFTER_SPEECH = RATE * 4 // 5, RATE * 2 // 5  # the same for noise, which may be a breath
_SYLLABLE = 9
_SHORTEST_PARTING = 5  # lips stay shut between two closures that are nearer than this


@torch.inference_mode()
def predict_articulation(samples: np.ndarray, encoder: SpeechEncoder, lips: Lips) -> np.ndarray:
    """Return the (steps, 5) articulation of mono 16 kHz samples: four movements, and the `BITE`.

    Each phrase is heard alone, in windows counted from its own start and brought to one level,
    so neither the track's level nor the silence round a phrase changes its movements.
    """
    steps = len(samples) // HOP + 1
    track = pad(torch.from_numpy(samples), (WINDOW * HOP, (WINDOW + steps) * HOP - len(samples)))
    movements = torch.zeros(len(track) // HOP, BITE + 1)
    for start, stop in _phrases(track):
        heard = _overlapped(track[start * HOP : stop * HOP], encoder, lips)
        movements[start:stop] = _disciplined(*heard.split([len(SPREADS), visemes.COUNT], dim=1))
        movements[start:stop] *= _fade(stop - start)
    return movements[WINDOW:][:steps].numpy()


@torch.inference_mode()
def predict_roughly(samples: np.ndarray, encoder: SpeechEncoder, lips: Lips) -> np.ndarray:
    """Movements for about a window, heard once: enough to compare with a mouth, but not to drive one."""
    track = pad(torch.from_numpy(samples), (0, HOP - len(samples) % HOP))
    movements, logits = lips(encoder(track[None].to(next(lips.parameters()).device)))
    return _disciplined(movements.mean(dim=0)[0].cpu(), logits.softmax(dim=2)[0].cpu())[:, :BITE].numpy()


def _overlapped(phrase: Tensor, encoder: SpeechEncoder, lips: Lips) -> Tensor:
    """For each step, its movement and then the probability of each viseme."""
    windows = pad(phrase, (_STRIDE * HOP, WINDOW * HOP - 1)).unfold(0, WINDOW * HOP, _STRIDE * HOP)
    steps = torch.zeros(len(windows) + 1, _STRIDE, len(SPREADS) + visemes.COUNT)
    for first in range(0, len(windows), _WINDOWS_AT_ONCE):
        batch = windows[first : first + _WINDOWS_AT_ONCE].to(next(lips.parameters()).device)
        movements, logits = lips(encoder(batch))
        tapered = (
            torch.cat([movements.mean(dim=0), logits.softmax(dim=2)], dim=2).cpu()
            * torch.hann_window(WINDOW)[:, None]
        )
        for half, part in enumerate(tapered.split(_STRIDE, dim=1)):
            steps[first + half :][: len(batch)] += part
    return steps[1:].flatten(0, 1)[: len(phrase) // HOP]


def _disciplined(movements: Tensor, probabilities: Tensor) -> Tensor:
    """The lips meet on p, b and m, and rest away from speech. Regression alone hedges on both."""
    movements = _smoothed(movements)
    shut = _strength(probabilities[:, visemes.SHUT], *_SHUTTING)
    bite = _strength(probabilities[:, visemes.LIP_ON_TEETH], *_BITING) * (1 - shut)
    opening = movements[:, 0].clamp(min=0) * (1 - shut)
    speech = _averaged(1 - probabilities[None, :, visemes.REST], _SYLLABLE)
    near = max_pool1d(
        pad(speech, (_AFTER_SPEECH, _BEFORE_SPEECH)), _AFTER_SPEECH + _BEFORE_SPEECH + 1, stride=1
    )
    awake = _averaged(((near - 0.3) / 0.3).clamp(0, 1), _SYLLABLE)
    return torch.column_stack([opening, movements[:, 1:], bite]) * awake.T


def _smoothed(movements: Tensor) -> Tensor:
    """Average each step of (steps, 4) movements with its two neighbours, which takes out jitter."""
    measures = pad(movements.T[:, None], (1, 1), "replicate")
    return conv1d(measures, torch.tensor([[[0.3, 0.4, 0.3]]]))[:, 0].T


def _strength(probability: Tensor, begins: float, full: float) -> Tensor:
    """Turn the probability of a consonant at each step into how far the lips have formed it, from 0 to 1."""
    # Lips close a step before it is heard. That also makes the briefest closure last a frame.
    early = max_pool1d(pad(probability[None], (0, 1)), 2, stride=1)
    # Between two closures that nearly touch, lips that parted would only seem to snap.
    joined = -_largest(-_largest(early, _SHORTEST_PARTING), _SHORTEST_PARTING)
    return ((_averaged(joined, 3)[0] - begins) / (full - begins)).clamp(0, 1)


def _largest(row: Tensor, steps: int) -> Tensor:
    return max_pool1d(row, steps, stride=1, padding=steps // 2)


def _averaged(row: Tensor, steps: int) -> Tensor:
    return avg_pool1d(row, steps, stride=1, padding=steps // 2)


def _phrases(track: Tensor) -> list[list[int]]:
    """The first step and the end of each stretch that is within reach of some sound."""
    audible = (levels(track[None]) > _SILENT * loudness(track[None])).float()
    near = _largest(audible, 2 * _REACH + 1)[0]
    return near.diff().nonzero().add(1).reshape(-1, 2).tolist()


def _fade(steps: int) -> Tensor:
    from_ends = torch.minimum(torch.arange(steps), torch.arange(steps).flip(0))
    return (from_ends / (_REACH / 2)).clamp(max=1)[:, None]
