"""Steps a second and peak GPU memory of each model's training step, on random batches.

python benchmarks/training.py [--models ...] [--presets ...] [--precisions ...] [--batch-size N]

It times the step alone, under plain Adam: no sampling, Ray or DeepSpeed.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from lipsync_models import architectures, audio, speech_encoder, visemes
from lipsync_models.discriminator import Discriminator
from lipsync_models.expert import Expert
from lipsync_models.generator import Generator
from lipsync_models.lips import SPREADS, Lips, LipsConfig
from lipsync_models.lips_step import LipsBatch, lips_step
from lipsync_models.losses import GeneratorLoss
from lipsync_models.steps import OFF_SYNC_FRAMES, ExpertBatch, GeneratorBatch, expert_step, generator_step

Step = Callable[[], dict[str, Tensor]]

PRESETS = {"small": architectures.small(), "paper": architectures.paper(), "hd": architectures.hd(192)}
# As in pipelines.training.presets, which needs more than torch.
BATCH_SIZES = {
    "expert": {"small": 64, "paper": 64, "hd": 64},
    "generator": {"small": 4, "paper": 80, "hd": 80},
    "lips": {"small": 8},
}
MEL = (audio.BANDS, audio.WINDOW_COLUMNS)
LIPS_WINDOW, WARM_UP_STEPS = 160, 3


class AdamLearner:
    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self._optimiser = torch.optim.Adam(network.parameters(), 1e-4, fused=True)

    def __call__(self, *inputs: Tensor) -> Any:
        return self.network(*inputs)

    def descend(self, loss: Tensor) -> None:
        with torch.autocast(loss.device.type, enabled=False):
            loss.backward()
        self._optimiser.step()
        self._optimiser.zero_grad()


def pictures(*shape: int) -> Tensor:
    return torch.randint(256, (*shape, 3), dtype=torch.uint8)


def expert(preset: str, count: int) -> Step:
    config, rows = PRESETS[preset].expert, torch.arange(count)
    mouths = pictures(count, config.window, config.crop.size // 2, config.crop.size)
    batch = ExpertBatch(mouths, torch.randn(count, *MEL), rows // 4, rows * OFF_SYNC_FRAMES)
    return partial(expert_step, AdamLearner(Expert(config)), batch)


def generator(preset: str, count: int) -> Step:
    networks, small = PRESETS[preset], preset == "small"
    frames, size = networks.expert.window + small, networks.generator.crop.size  # `small` adds a lone frame
    targets, poses, references = (pictures(count, frames, size, size) for _ in range(3))
    mels, window_mels = torch.randn(count, frames, *MEL), torch.randn(2, count, 1, *MEL)
    batch = GeneratorBatch(targets, poses, references, mels, *window_mels)
    learners = AdamLearner(Generator(networks.generator)), AdamLearner(Discriminator(networks.discriminator))
    judge = Expert(networks.expert).requires_grad_(False).eval()
    return partial(generator_step, *learners, judge, batch, GeneratorLoss(hinged_sync=small), progress=1)


def lips(preset: str, count: int) -> Step:
    shape, width = (count, LIPS_WINDOW), speech_encoder.KNOWN_FEATURES[speech_encoder.FEATURES].width
    batch = LipsBatch(
        features=torch.randn(*shape, width),
        movements=torch.randn(*shape, len(SPREADS)) / 20,
        seen=torch.ones(shape, dtype=torch.bool),
        spoken_features=torch.randn(*shape, width),
        visemes=torch.randint(visemes.COUNT, shape),
        teacher_movements=torch.randn(2 * count, LIPS_WINDOW, len(SPREADS)) / 20,
        pictured_movements=torch.rand(count, len(SPREADS)) / 10,
        places=torch.rand(count, 8, 24, 3) / 10,
        tones=torch.rand(count, 8, 24, 2),
    )
    return partial(lips_step, AdamLearner(Lips(LipsConfig())), batch)


MODELS = {"expert": expert, "generator": generator, "lips": lips}


def loss_of(step: Step, device: torch.device, precision: str) -> float:
    """Reading the loss waits for the GPU, as the training loop does after every step."""
    with torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16"):
        return step()["loss"].item()


def measure(make_step: Callable[[], Step], device: torch.device, precision: str, seconds: float) -> str:
    torch.manual_seed(0)
    with device:
        step = make_step()
    for _ in range(WARM_UP_STEPS):
        loss_of(step, device, precision)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        loss, steps = loss_of(step, device, precision), steps + 1
    memory = f"{torch.cuda.max_memory_allocated() / 2**30:.2f}" if device.type == "cuda" else "-"
    return f"{steps / elapsed:8.2f} {memory:>9} {loss:7.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, choices in (("--models", MODELS), ("--presets", PRESETS), ("--precisions", ("fp32", "bf16"))):
        parser.add_argument(option, nargs="+", choices=list(choices))
    parser.add_argument("--batch-size", type=int, help="default: the preset's")
    parser.add_argument("--seconds", type=float, default=3, help="for each row")
    args = parser.parse_args()
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda" if on_gpu else "cpu")
    presets = args.presets or (PRESETS if on_gpu else ["small"])  # the others would fill a laptop's memory
    precisions = args.precisions or (["fp32", "bf16"] if on_gpu else ["fp32"])
    print(f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}, torch {torch.__version__}")
    print("model     preset precision batch  steps/s  peak GiB    loss")
    for model, preset, precision in product(args.models or MODELS, presets, precisions):
        if preset not in BATCH_SIZES[model]:
            continue
        count = args.batch_size or BATCH_SIZES[model][preset]
        try:
            figures = measure(partial(MODELS[model], preset, count), device, precision, args.seconds)
        except torch.OutOfMemoryError:
            figures = "out of memory"
        print(f"{model:9} {preset:6} {precision:9} {count:5} {figures}", flush=True)


if __name__ == "__main__":
    main()
