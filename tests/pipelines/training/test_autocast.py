import math

import pytest
import torch
from torch.nn.functional import normalize

from benchmarks import training as benchmark
from lipsync_models.crops import CropSpec
from lipsync_models.expert import pairwise_probabilities
from lipsync_models.wav2lip import losses
from pipelines.training.distributed.batchnorm import share_batch_norms
from pipelines.training.models.expert import expert_recipe
from pipelines.training.models.generator import generator_recipe
from pipelines.training.models.lips.task import lips_recipe

CPU = torch.device("cpu")


@pytest.mark.parametrize("model", benchmark.MODELS)
def test_steps_in_bf16_give_about_the_losses_of_fp32(model, one_worker):
    def two_losses(precision):
        torch.manual_seed(0)
        step = benchmark.MODELS[model]("small", 1 if model == "generator" else 8)
        share_batch_norms(step.args[0].network)
        return [benchmark.take_step(step, CPU, precision) for _ in range(2)]

    first, second = two_losses("bf16")
    assert first == pytest.approx(two_losses("fp32")[0], rel=0.05)
    assert math.isfinite(second)


def test_a_negative_that_looks_in_sync_keeps_its_gradient_in_bf16():
    embeddings = normalize(torch.tensor([[1, 0], [1, 0.03]])).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        loss = losses.negative_log_likelihood(1 - pairwise_probabilities(embeddings, embeddings)[0, 1])
    loss.backward()
    assert embeddings.grad.any()


def test_the_benchmark_uses_the_batch_sizes_of_the_presets():
    crops = {"small": CropSpec(96), "paper": CropSpec(96), "hd": CropSpec(192)}
    sizes = {
        "expert": {name: expert_recipe(name, crop).batch_size for name, crop in crops.items()},
        "generator": {name: generator_recipe(name, crop).batch_size for name, crop in crops.items()},
        "lips": {"small": lips_recipe("small").batch_size},
    }
    assert sizes == benchmark.BATCH_SIZES
