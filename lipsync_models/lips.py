"""The model behind the morph engine: from speech features to the shape of a mouth, and on to its inside.

A movement is four measures, in head sizes from the mouth at rest: the opening between the lips, the
mouth's width, the drop of the jaw and the fullness of the lips.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from lipsync_models import speech_encoder, visemes
from lipsync_models.interior import Interior

SPREADS = (0.055, 0.035, 0.07, 0.03)
"""How much each measure varies in speech."""
USUAL_OPENING = 0.15
"""How far the mouth that the model predicts is open in speech."""


@dataclass(frozen=True)
class LipsConfig:
    channels: int = 64
    members: int = 4
    """Networks that each predict the movements. On a new voice their errors partly cancel."""
    dilations: tuple[int, ...] = (1, 2, 4, 8, 1)
    viseme_channels: int = 128
    viseme_dilations: tuple[int, ...] = (1, 2, 4)
    audio_features: str = speech_encoder.FEATURES


class Heard(NamedTuple):
    movements: Tensor
    """(members, batch, steps, 4)"""
    viseme_logits: Tensor


class Lips(nn.Module):
    """Movements are learnt from footage, and visemes from synthetic speech, which has every word.

    They share no layers. Shared ones learn to tell the two apart, and then move badly for any third voice.
    """

    def __init__(self, config: LipsConfig) -> None:
        super().__init__()
        self.config = config
        width = speech_encoder.KNOWN_FEATURES[config.audio_features].width
        self.members = nn.ModuleList(
            _Convolutions(width, config.channels, config.dilations, len(SPREADS))
            for _ in range(config.members)
        )
        self.visemes = _Convolutions(width, config.viseme_channels, config.viseme_dilations, visemes.COUNT)
        self.interior = Interior(len(SPREADS))
        # Until it is trained, it favours no viseme, and so leaves the movements alone.
        nn.init.zeros_(self.visemes.exit[1].get_parameter("weight"))

    def forward(self, features: Tensor, viseme_features: Tensor | None = None) -> Heard:
        """Training gives each part the features of its own kind of speech."""
        logits = self.visemes(features if viseme_features is None else viseme_features)
        movements = torch.stack([member(features) for member in self.members])
        return Heard(movements * features.new_tensor(SPREADS), logits)


class _Convolutions(nn.Module):
    def __init__(self, inputs: int, channels: int, dilations: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs, channels)
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in dilations)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(channels, channels, 3, padding=dilation, dilation=dilation) for dilation in dilations
        )
        self.exit = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, outputs))

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.entry(features)
        for norm, convolution in zip(self.norms, self.convolutions, strict=True):
            hidden = hidden + gelu(convolution(norm(hidden).mT)).mT
        return self.exit(hidden)
