"""One step of training for the lips model. It needs torch and nothing else."""

from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import cross_entropy

from lipsync_models.lips import SPREADS
from lipsync_models.steps import Learner

_IMPORTANCE = (0.5, 0.25, 0.125, 0.125)
_CROP_BLUR = 0.02  # in head sizes


class LipsBatch(NamedTuple):
    features: Tensor
    """(windows, steps, features), of footage."""
    movements: Tensor
    seen: Tensor
    spoken_features: Tensor
    """Of synthetic speech. There may be none."""
    visemes: Tensor
    pictured_movements: Tensor
    """(mouths, 4), with places in those mouths and the tones there."""
    places: Tensor
    tones: Tensor


def lips_step(learner: Learner, batch: LipsBatch) -> dict[str, Tensor]:
    movements, viseme_logits = learner(batch.features, batch.spoken_features)
    errors = (movements - batch.movements) / movements.new_tensor(SPREADS)
    importance = movements.new_tensor(_IMPORTANCE) * batch.seen[..., None]
    tones = learner.network.interior(batch.pictured_movements, batch.places, _CROP_BLUR)
    terms = {
        "shape": (errors.abs() * importance).sum(dim=3).mean(),
        "velocity": ((errors[:, :, 2:] - errors[:, :, :-2]).abs() * importance[:, 2:]).sum(dim=3).mean(),
        "interior": (tones - batch.tones).abs().mean(),
    }
    if len(batch.visemes):
        terms["visemes"] = cross_entropy(viseme_logits.mT, batch.visemes)
    terms["loss"] = sum(terms.values(), movements.new_zeros(()))
    learner.descend(terms["loss"])
    return terms
