"""The terms that the expert and the generator are trained on."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from lipsync_models.expert import Expert
from lipsync_models.layers import lower_half


@dataclass(frozen=True)
class GeneratorLoss:
    """The generator's objective. The defaults are the paper's."""

    sync: float = 0.03
    adversarial: float = 0.07
    mouth_emphasis: float = 1.0
    """How many times more a pixel of the mouth counts in the L1 term than one of the cheek."""
    hinged_sync: bool = False
    """Ask only for the real window's score, so that there is nothing to gain by fooling the expert."""
    sync_from: float = 0.0
    adversarial_from: float = 0.0
    """The shares of training by which these two terms have faded in."""

    def weights(self, progress: float) -> dict[str, float]:
        def faded(weight: float, complete_at: float) -> float:
            return weight * min(max(2 * progress / complete_at - 1, 0), 1) if complete_at else weight

        sync, adversarial = faded(self.sync, self.sync_from), faded(self.adversarial, self.adversarial_from)
        return {"l1": 1 - sync - adversarial, "sync": sync, "adversarial": adversarial}


def surprise(probability: Tensor) -> Tensor:
    return -probability.clamp(min=1e-6).log()


def expert_loss(probabilities: Tensor, off_sync: Tensor) -> Tensor:
    """Cross-entropy over every face against every sound, with both classes weighing the same.

    The diagonal is in sync; `off_sync` marks the pairs that count as negatives.
    """
    negatives = (surprise(1 - probabilities) * off_sync).sum() / off_sync.sum()
    return (surprise(probabilities.diagonal()).mean() + negatives) / 2


def tuning_loss(in_sync: Tensor, off_sync: Tensor, drawn: Tensor) -> Tensor:
    """The expert's own loss, with drawn faces as half of its negatives although their sound is right."""
    return (surprise(in_sync).mean() + surprise(1 - torch.cat([off_sync, drawn])).mean()) / 2


def off_sync_accuracy(probabilities: Tensor, off_sync: Tensor) -> Tensor:
    """The accuracy at a threshold of 0.5 on as many in-sync as off-sync pairs."""
    rejected = ((probabilities <= 0.5) & off_sync).sum() / off_sync.sum()
    return ((probabilities.diagonal() > 0.5).float().mean() + rejected) / 2


def reconstruction_loss(drawn: Tensor, real: Tensor, mouth_emphasis: float, drawn_from: float) -> Tensor:
    weights = _pixel_weights(real, mouth_emphasis)
    weights[: round(len(weights) * drawn_from)] = 0
    return ((drawn - real).abs() * (weights / weights.mean())).mean()


def held_by_l1(drawn: Tensor, mouth_emphasis: float) -> Tensor:
    """The same faces, with gradients as weak at each pixel as the L1 term is there.

    Otherwise the expert and the discriminator get their way with stains wherever L1 counts little.
    """
    return torch.lerp(drawn.detach(), drawn, _pixel_weights(drawn, mouth_emphasis) / mouth_emphasis)


def _pixel_weights(faces: Tensor, mouth_emphasis: float) -> Tensor:
    size = faces.shape[-1]
    axis = (torch.arange(size, device=faces.device, dtype=faces.dtype) + 0.5) / size
    from_mouth = ((axis[:, None] - 0.62) / 0.1) ** 2 + ((axis - 0.5) / 0.17) ** 2
    return 1 + (mouth_emphasis - 1) * torch.exp(-(from_mouth**2))


def sync_loss(expert: Expert, drawn: Tensor, real: Tensor, mels: Tensor, hinged: bool) -> Tensor:
    sounds = expert.embed_mels(mels)
    loss = surprise((expert.embed_mouths(lower_half(drawn)) * sounds).sum(dim=1))
    if hinged:
        loss = (loss - surprise((expert.embed_mouths(lower_half(real)) * sounds).sum(dim=1))).relu()
    return loss.mean()


def adversarial_loss(drawn_logits: Tensor) -> Tensor:
    return softplus(-drawn_logits).mean()


def discriminator_loss(real_logits: Tensor, drawn_logits: Tensor) -> Tensor:
    return softplus(-real_logits).mean() + softplus(drawn_logits).mean()
