"""The generator: a U-Net that redraws the hidden part of a face to suit a window of sound."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle

from lipsync_models import audio
from lipsync_models.crops import CropSpec
from lipsync_models.layers import Conv, Layers, blocks


@dataclass(frozen=True)
class GeneratorConfig:
    crop: CropSpec
    face_encoder: tuple[Layers, ...]
    audio_encoder: Layers
    decoder: tuple[Layers, ...]
    """A stage for each of the encoder's, whose output is appended to its own."""
    head: Conv
    hidden_from: float = 0.5
    """The share of the crop's height from which down the face is hidden."""
    drawn_from: float = 0.0
    """The share from which down it is drawn. Leaving out the rest saves that much work."""
    upscale: int = 1
    """Pixels along each side of what one position of the last layer draws."""
    modulated: bool = False
    """Let the sound scale and shift every stage of the decoder, and not only feed the first."""
    audio_features: str = audio.FEATURES
    audio_offset: float = -0.08
    """Seconds from a frame to the start of its mel window, in training and in dubbing alike."""
    chin_pixels: int = 0
    """What a dub adds below the face's box, unless it is given pads."""


class Generator(nn.Module):
    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__()
        self.config = config
        widths = [stage[-1].channels for stage in config.face_encoder]
        self.face_encoder = nn.ModuleList(map(blocks, [6, *widths], config.face_encoder))
        self.audio_encoder = blocks(1, config.audio_encoder)
        self.decoder = nn.ModuleList()
        width = config.audio_encoder[-1].channels
        for stage, skipped in zip(config.decoder, reversed(widths), strict=True):
            self.decoder.append(blocks(width, stage))
            width = stage[-1].channels + skipped
        heard = config.audio_encoder[-1].channels
        stages = config.decoder if config.modulated else ()
        self.modulations = nn.ModuleList(nn.Conv2d(heard, 2 * stage[-1].channels, 1) for stage in stages)
        self.head = blocks(width, [config.head])
        self.to_colour = nn.Conv2d(config.head.channels, 3 * config.upscale**2, 1)
        with torch.no_grad():  # the pixels of one position start alike, or a chequerboard lingers
            for values in self.to_colour.parameters():
                values.copy_(values[:: config.upscale**2].repeat_interleave(config.upscale**2, dim=0))

    def forward(self, faces: Tensor, references: Tensor, mels: Tensor, top: int = 0) -> Tensor:
        """Faces and references are (batch, 3, size, size) RGB in 0..1; mels are (batch, 80, 16).

        The rows above `top` come back as they were given, which saves work and changes no other row.
        """
        size = faces.shape[-2]
        # Each 3 x 3 layer spoils one more row below a cut; a stage's doubling of the rows makes up for it.
        spare_rows = max(1, *(layer.residuals for stage in self.config.decoder for layer in stage))
        x = torch.cat([faces, references], dim=1).contiguous(memory_format=torch.channels_last)
        x[:, :3, round(size * self.config.hidden_from) :] = 0
        skips = []
        for stage in self.face_encoder:
            x = stage(x)
            skips.append(x)
        x = heard = self.audio_encoder(mels[:, None])
        for level, (stage, skip) in enumerate(zip(self.decoder, reversed(skips), strict=True)):
            height = skip.shape[-2]
            wanted = math.ceil(height * (size - top) / size) + spare_rows
            rows = min(wanted, height - round(height * self.config.drawn_from))
            x = stage(x)[..., -rows:, :]
            if self.config.modulated:
                scale, shift = self.modulations[level](heard).chunk(2, dim=1)
                x = torch.addcmul(shift, x, 1 + scale)
            x = torch.cat([x, skip[..., -rows:, :]], dim=1)
        drawn = pixel_shuffle(self.to_colour(self.head(x)), self.config.upscale).sigmoid()
        top = max(top, size - drawn.shape[-2])
        return torch.cat([faces[..., :top, :], drawn[..., top - size :, :]], dim=-2)
