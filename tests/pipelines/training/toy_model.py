"""All that a new model needs besides its registration. This one predicts a mouth's darkness from the mel."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from lipsync_models import audio, weights
from lipsync_models.timing import FPS
from pipelines.training.spec import Recipe, TrainSpec
from pipelines.training.task import Optimisation, Validation


@dataclass(frozen=True)
class ToyConfig:
    hidden: int


class ToyNet(torch.nn.Sequential):
    def __init__(self, config):
        super().__init__(torch.nn.Linear(audio.MEL_BANDS, config.hidden), torch.nn.Linear(config.hidden, 1))
        self.config = config


weights.register_network("toy", ToyNet, ToyConfig)


class ToyBatch(NamedTuple):
    mels: torch.Tensor
    darkness: torch.Tensor


class ToyTask:
    columns = ("crops", "mel")
    frames_per_sample = 1

    def __init__(self, recipe):
        self.networks = {"toy": ToyNet(recipe.network)}
        self.optimisation = {"toy": recipe.optimisation}

    def to(self, device):
        self.networks["toy"].to(device)

    def sample(self, pool, count, rng):
        return _batch([(clip, rng.integers(len(clip))) for clip in pool.draw(count, rng)])

    def step(self, learners, batch, progress):
        loss = _loss(learners["toy"], batch)
        learners["toy"].backward_and_step(loss)
        return {"loss": loss}

    def validate(self, clips, device):
        batch = _batch([(clip, len(clip) // 2) for clip in clips])
        loss = float(_loss(self.networks["toy"], ToyBatch(*(part.to(device) for part in batch))))
        return Validation({"loss": loss}, loss, clips[0].crops[0])


def make_spec(inputs):
    hidden = inputs.config.options.get("hidden", 4)
    recipe = Recipe(ToyConfig(hidden), Optimisation(1e-2, decay=True), batch_size=4, steps=60)
    return TrainSpec(
        inputs.whole_dataset(),
        "small",
        inputs.override(recipe),
        ToyTask,
        starts=inputs.load_starts(ToyNet),
        settings={"--hidden": hidden},
    )


def _batch(frames):
    mels = [audio.mel_windows(clip.mel, np.array(index / FPS)).mean(axis=-1) / 4 for clip, index in frames]
    darkness = [[(255 - clip.crops[index].mean()) / 25] for clip, index in frames]
    return ToyBatch(torch.tensor(np.array(mels)).float(), torch.tensor(darkness).float())


def _loss(network, batch):
    return (network(batch.mels) - batch.darkness).square().mean()
