"""The sync expert: do these mouths go with this sound?"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lipsync_models import audio
from lipsync_models.crops import CropSpec
from lipsync_models.layers import Layers, blocks
from lipsync_models.timing import FPS


@dataclass(frozen=True)
class ExpertConfig:
    crop: CropSpec
    face_encoder: Layers
    audio_encoder: Layers
    window: int = 5
    """Consecutive frames judged together."""
    audio_features: str = audio.FEATURES

    @property
    def audio_offset(self) -> float:
        """Seconds from the first frame to the start of the mel window, which is centred on them all."""
        return (self.window / FPS - audio.WINDOW_COLUMNS / audio.COLUMNS_PER_SECOND) / 2


class Expert(nn.Module):
    def __init__(self, config: ExpertConfig) -> None:
        super().__init__()
        self.config = config
        self.face_encoder = blocks(3 * config.window, config.face_encoder)
        self.audio_encoder = blocks(1, config.audio_encoder)

    def forward(self, mouths: Tensor, mels: Tensor) -> tuple[Tensor, Tensor]:
        """Unit embeddings of (batch, window, 3, size / 2, size) lower halves and (batch, 80, 16) mels.

        They follow a ReLU, so their dot product lies in 0..1: the probability of being in sync.
        """
        return self.embed_mouths(mouths), self.embed_mels(mels)

    def embed_mouths(self, mouths: Tensor) -> Tensor:
        return normalize(self.face_encoder(mouths.flatten(1, 2)).flatten(1))

    def embed_mels(self, mels: Tensor) -> Tensor:
        return normalize(self.audio_encoder(mels[:, None]).flatten(1))

    def probability(self, mouths: Tensor, mels: Tensor) -> Tensor:
        return (self.embed_mouths(mouths) * self.embed_mels(mels)).sum(dim=1)


def every_pair(faces: Tensor, sounds: Tensor) -> Tensor:
    """The probability of being in sync for each embedded face with each embedded sound."""
    # bf16 rounds a probability near 1 to 1, where the loss of a negative has no gradient.
    with torch.autocast(faces.device.type, enabled=False):
        return faces.float() @ sounds.float().T
