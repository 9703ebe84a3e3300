"""The loss terms of the expert and the generator."""

import math

import pytest
import torch

from lipsync_models.expert import Expert
from lipsync_models.wav2lip import architectures, losses
from lipsync_models.wav2lip.losses import GeneratorLoss
from lipsync_models.wav2lip.steps import ExpertBatch


def test_the_default_objective_is_the_papers_from_the_first_step():
    assert GeneratorLoss().weights(0) == pytest.approx({"l1": 0.9, "sync": 0.03, "adversarial": 0.07})
    generated, real = torch.rand(2, 2, 3, 96, 96)
    assert losses.reconstruction_loss(generated, real, 1, 0) == pytest.approx((generated - real).abs().mean())


def test_a_late_term_fades_in():
    weights = [GeneratorLoss(sync_from=0.4).weights(progress)["sync"] for progress in (0, 0.2, 0.3, 0.4, 1)]
    assert weights == pytest.approx([0, 0, 0.015, 0.03, 0.03])


def test_negatives_come_from_the_same_clip_at_least_three_frames_away():
    batch = ExpertBatch(None, None, clips=torch.tensor([0, 0, 0, 1]), first_frames=torch.tensor([0, 2, 3, 9]))
    assert batch.off_sync().nonzero().tolist() == [[0, 2], [2, 0]]


def test_both_classes_weigh_the_same_however_many_negatives_there_are():
    off_sync = ~torch.eye(10, dtype=torch.bool)
    assert losses.off_sync_accuracy(torch.zeros(10, 10), off_sync) == 0.5
    assert losses.off_sync_accuracy(torch.eye(10), off_sync) == 1
    expected = -(math.log(0.2) + math.log(0.8)) / 2
    assert losses.expert_loss(torch.full((10, 10), 0.2), off_sync) == pytest.approx(expected)


def test_the_hinged_sync_loss_asks_no_more_than_the_real_window_scores():
    expert = Expert(architectures.small().expert).eval()
    real, mels = torch.rand(2, 5, 3, 96, 96), torch.randn(2, 80, 16)
    assert losses.sync_loss(expert, real, real, mels, hinged=True) == 0
    assert losses.sync_loss(expert, real, real, mels, hinged=False) > 0


def test_reweighting_keeps_the_faces_but_moves_the_cheeks_less_than_the_mouth():
    generated = torch.rand(1, 3, 96, 96, requires_grad=True)
    reweighted = losses.weight_gradients_like_l1(generated, mouth_emphasis=20)
    reweighted.sum().backward()
    assert torch.equal(reweighted, generated)
    assert generated.grad[0, 0, 60, [48, 5]].tolist() == pytest.approx([1, 1 / 20], abs=1e-3)
