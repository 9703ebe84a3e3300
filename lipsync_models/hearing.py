"""From a whole sound track to the movements of a mouth that says it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv1d, max_pool1d, pad

from lipsync_models import visemes
from lipsync_models.lips import SPREADS, Heard, Lips
from lipsync_models.speech_encoder import HOP, RATE, SpeechEncoder, levels, loudness

WINDOW = 160
"""The steps that the model hears at once, in training too."""

_STRIDE = WINDOW // 2
_WINDOWS_AT_ONCE = 8
_SILENT = 10 ** (-45 / 20)  # beside the level of the track
_REACH = RATE  # how far into a silence the lips may still move


@torch.inference_mode()
def hear(samples: np.ndarray, encoder: SpeechEncoder, lips: Lips) -> np.ndarray:
    """The (steps, 4) movements for mono 16 kHz samples.

    Each phrase is heard alone, in windows counted from its own start and brought to one level,
    so neither the track's level nor the silence round a phrase changes its movements.
    """
    steps = len(samples) // HOP + 1
    track = pad(torch.from_numpy(samples), (WINDOW * HOP, (WINDOW + steps) * HOP - len(samples)))
    movements = torch.zeros(len(track) // HOP, len(SPREADS))
    taper = torch.hann_window(WINDOW)[:, None]
    device = next(lips.parameters()).device
    for start, stop in _phrases(track):
        phrase = pad(track[start * HOP : stop * HOP], (WINDOW * HOP, WINDOW * HOP))
        windows = phrase.unfold(0, WINDOW * HOP, _STRIDE * HOP)[1:-1]
        heard = torch.zeros(len(phrase) // HOP + _STRIDE, len(SPREADS))
        batches = (lips(encoder(batch.to(device))) for batch in windows.split(_WINDOWS_AT_ONCE))
        for number, window in enumerate((row for batch in batches for row in closed(batch).cpu()), start=1):
            heard[number * _STRIDE :][:WINDOW] += taper * window
        movements[start:stop] = heard[WINDOW:][: stop - start] * _fade(stop - start)
    return movements[WINDOW:][:steps].numpy()


def closed(heard: Heard) -> Tensor:
    """Movements in which the lips meet on p, b and m. Regression alone hedges, and leaves a gap."""
    shut = heard.viseme_logits.softmax(dim=2)[..., visemes.SHUT]
    shut = conv1d(shut[:, None], shut.new_tensor([[[0.2, 0.6, 0.2]]]), padding=1)[:, 0]
    opening = heard.movements[..., 0].clamp(min=0) * ((0.75 - shut) / 0.6).clamp(0, 1)
    return torch.cat([opening[..., None], heard.movements[..., 1:]], dim=2)


def _phrases(track: Tensor) -> list[list[int]]:
    """The first step and the end of each stretch that is within reach of some sound."""
    audible = (levels(track[None]) > _SILENT * loudness(track[None])).float()
    near = max_pool1d(audible, 2 * _REACH + 1, stride=1, padding=_REACH)[0]
    return near.diff().nonzero().add(1).reshape(-1, 2).tolist()


def _fade(steps: int) -> Tensor:
    from_ends = torch.minimum(torch.arange(steps), torch.arange(steps).flip(0))
    return (from_ends / (_REACH / 2)).clamp(max=1)[:, None]
