"""One step of training for the lips model. It needs torch and nothing else."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, dropout1d, smooth_l1_loss

from lipsync_models.lips import SPREADS
from lipsync_models.steps import Learner
from lipsync_models.visemes import UNKNOWN

_IMPORTANCE = (0.45, 0.32, 0.14, 0.09)  # of the opening, the width, the jaw and the fullness
_CROP_BLUR = 0.02  # in head sizes
_FORGIVEN_OFFSET = 0.8
_TEACHER_WEIGHT = 2.0
# The share of the speech features that is hidden. A teacher's labels need less protection from overfitting.
_DROPOUT, _DROPOUT_WITH_TEACHER = 0.5, 0.2
_VISEME_DROPOUT = 0.2


class LipsBatch(NamedTuple):
    features: Tensor
    """The (windows, steps, features) speech features of footage."""
    movements: Tensor
    """The (windows, steps, 4) movements that were measured in that footage."""
    seen: Tensor
    """The (windows, steps) mask of the steps at which they were measured."""
    spoken_features: Tensor
    """The speech features of windows that have no picture. There may be none."""
    visemes: Tensor
    """The viseme at each step of those windows, or `UNKNOWN`. It is empty if the visemes are not learnt."""
    teacher_movements: Tensor
    """A teacher's predictions for the footage and then for the other windows. It is empty without one."""
    pictured_movements: Tensor
    """The (mouths, 4) movements of some open mouths, which teach the interior."""
    places: Tensor
    """Points within those mouths."""
    tones: Tensor
    """The brightness and colourfulness at those points."""


def lips_step(learner: Learner, batch: LipsBatch) -> dict[str, Tensor]:
    has_teacher = len(batch.teacher_movements) > 0
    if has_teacher:
        features, dropout = torch.cat([batch.features, batch.spoken_features]), _DROPOUT_WITH_TEACHER
    else:
        features, dropout = batch.features, _DROPOUT
    movements, viseme_logits = learner(
        _with_dropout(features, dropout), _with_dropout(batch.spoken_features, _VISEME_DROPOUT)
    )
    tones = learner.network.interior(batch.pictured_movements, batch.places, _CROP_BLUR)
    terms = {
        "shape": _movement_loss(movements[:, : len(batch.movements)], batch.movements, batch.seen),
        "interior": (tones - batch.tones).abs().mean(),
    }
    if has_teacher:
        everywhere = torch.ones_like(batch.teacher_movements[..., 0])
        terms["teacher"] = _TEACHER_WEIGHT * _movement_loss(movements, batch.teacher_movements, everywhere)
    if len(batch.visemes):
        # A plain mean would be NaN in a batch that has no known viseme.
        losses = cross_entropy(viseme_logits.mT, batch.visemes, ignore_index=UNKNOWN, reduction="none")
        terms["visemes"] = losses.mean()
    terms["loss"] = sum(terms.values(), movements.new_zeros(()))
    learner.descend(terms["loss"])
    return terms


def _with_dropout(features: Tensor, share: float) -> Tensor:
    """Hide the same random features throughout each window."""
    return dropout1d(features.mT, share).mT


def _movement_loss(predicted: Tensor, target: Tensor, known: Tensor) -> Tensor:
    """Compare (members, windows, steps, 4) movements with their targets, in position and in velocity."""
    known = known[..., None].float()
    errors = (predicted - target) / predicted.new_tensor(SPREADS)
    # An error that lasts a whole window is mostly the person's expression, which the sound cannot tell.
    offsets = (errors * known).sum(dim=2, keepdim=True) / known.sum(dim=1, keepdim=True).clamp(min=1)
    position = _weighted_mean(errors - _FORGIVEN_OFFSET * offsets, known)
    velocity = _weighted_mean(errors[:, :, 2:] - errors[:, :, :-2], known[:, 2:] * known[:, :-2])
    return position + velocity


def _weighted_mean(errors: Tensor, known: Tensor) -> Tensor:
    losses = smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=0.5)
    return (losses * errors.new_tensor(_IMPORTANCE) * known).sum(dim=3).mean()
