"""The visual-quality discriminator: is this mouth real?"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from lipsync_models.crops import CropSpec
from lipsync_models.layers import Layers


@dataclass(frozen=True)
class DiscriminatorConfig:
    crop: CropSpec
    layers: Layers
    region: tuple[float, float, float, float] = (0.0, 0.5, 1.0, 1.0)
    """What it judges, as shares of the crop: left, top, right, bottom."""
    slope: float = 0.01
    detail_gain: float = 0.0
    """How much fine detail is amplified on the way in, so that a brief training notices blur."""


class Discriminator(nn.Module):
    def __init__(self, config: DiscriminatorConfig) -> None:
        super().__init__()
        self.config = config
        widths = [3, *(layer.channels for layer in config.layers)]
        self.layers = nn.ModuleList(
            layer.module(inputs) for layer, inputs in zip(config.layers, widths, strict=False)
        )
        self.verdict = nn.Conv2d(widths[-1], 1, 1)

    def forward(self, faces: Tensor) -> Tensor:
        """Logits of being real for (batch, 3, size, size) faces: one each, or one for each patch."""
        left, top, right, bottom = (round(share * faces.shape[-1]) for share in self.config.region)
        x = faces[..., top:bottom, left:right]
        if self.config.detail_gain:
            x = x - 0.5 + self.config.detail_gain * fine_detail(x)
        x = x.contiguous(memory_format=torch.channels_last)
        for layer in self.layers:
            x = leaky_relu(layer(x), self.config.slope, inplace=True)
        return self.verdict(x).flatten(1)


def fine_detail(faces: Tensor) -> Tensor:
    """Brightness less the mean of its neighbours."""
    grey = faces.mean(dim=1, keepdim=True)
    padded = torch.nn.functional.pad(grey, (1, 1, 1, 1), mode="replicate")
    around = padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1] + padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:]
    return grey - around / 4
