"""A small U-Net that finds what lies in front of a face, such as a caption, a microphone or a hand."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from lipsync_models.crops import CropSpec
from lipsync_models.layers import Block, Conv, blocks, to_faces
from lipsync_models.steps import Learner


@dataclass(frozen=True)
class OcclusionConfig:
    crop: CropSpec = field(default_factory=lambda: CropSpec(128))
    top: int = 32
    """The first row of a crop that the network sees. No engine paints above it."""
    channels: tuple[int, ...] = (16, 24, 48, 64, 96)
    """The width of each level. Each level has half the resolution of the one before it."""


class OcclusionNet(nn.Module):
    def __init__(self, config: OcclusionConfig) -> None:
        super().__init__()
        self.config, first = config, config.channels[0]
        self.encoder = nn.ModuleList([blocks(3, [Conv(first, 4, stride=2)])])
        for inputs, outputs in pairwise(config.channels):
            self.encoder.append(blocks(inputs, [Conv(outputs, stride=2, residuals=1)]))
        # From the deepest level to the first.
        steps = list(pairwise(reversed(config.channels)))
        self.narrowers = nn.ModuleList(nn.Conv2d(inputs, outputs, 1) for inputs, outputs in steps)
        self.decoder = nn.ModuleList(Block(outputs, Conv(outputs)) for _, outputs in steps)
        self.exit = nn.Conv2d(first, 4, 1)  # a logit for each pixel of a 2 x 2 block

    def forward(self, faces: Tensor) -> Tensor:
        """Take (batch, 3, height, width) RGB from 0 to 1, and return the logit that each pixel is hidden."""
        x, skips = 2 * faces - 1, []
        for level in self.encoder:
            x = level(x)
            skips.append(x)
        for narrower, level, skip in zip(self.narrowers, self.decoder, reversed(skips[:-1]), strict=True):
            x = level(skip + F.interpolate(narrower(x), scale_factor=2))
        return F.pixel_shuffle(self.exit(x), 2)[:, 0]


class OcclusionBatch(NamedTuple):
    faces: Tensor
    """(samples, height, width, 3) bytes."""
    masks: Tensor
    """(samples, height, width): 1 where something is in front of the face, and 0 elsewhere."""


def occlusion_step(learner: Learner, batch: OcclusionBatch) -> dict[str, Tensor]:
    logits = learner(to_faces(batch.faces)).float()
    loss = F.binary_cross_entropy_with_logits(logits, batch.masks)
    learner.descend(loss)
    return {"loss": loss}
