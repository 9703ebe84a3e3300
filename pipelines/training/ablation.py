"""The runs of the paper's ablation: generators that differ in nothing but their expert."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from lipsync_models.expert import Expert
from pipelines import storage
from pipelines.dataset.store import Dataset
from pipelines.model_store.references import load_model
from pipelines.training import presets
from pipelines.training.request import TrainingConfig
from pipelines.training.run import train
from pipelines.training.validation import validation_clips


@dataclass(frozen=True)
class Variant:
    window: int | None = None
    """The expert's, if there is one."""
    tuned: bool = False

    @classmethod
    def named(cls, name: str) -> "Variant":
        """`none`, or such as `frozen-5` and `tuned-3`."""
        state, _, window = name.partition("-")
        return cls(int(window) if window else None, state == "tuned")


@dataclass(frozen=True)
class Outcome:
    name: str
    generator: str
    accuracy: float | None
    """Its expert's, as that was when the generator finished."""


def train_variants(
    names: Sequence[str], common: TrainingConfig, expert_steps: int | None
) -> Iterator[Outcome]:
    """`common` is the generators' request. They meet the same batches, and as in the paper have no GAN."""
    experts: dict[int, str] = {}
    for name in names:
        variant, out = Variant.named(name), storage.join(common.out, "generators", name)
        if (window := variant.window) and window not in experts:
            folder = storage.join(common.out, "experts", f"window-{window}")
            request = replace(common, model="expert", out=folder, steps=expert_steps, window=window)
            experts[window] = _trained(f"the expert of window {window}", request)
        expert = experts[window] if window else None
        request = replace(
            common, out=out, gan=False, expert=expert, no_expert=not expert, tune_expert=variant.tuned
        )
        _trained(f"the generator {name}", request)
        yield Outcome(name, out, _accuracy(out if variant.tuned else expert, common) if expert else None)


@torch.no_grad()
def _accuracy(expert: str, common: TrainingConfig) -> float:
    """On the test split, or else on the val split."""
    dataset, network = Dataset.open(common.data), load_model(expert, Expert).network
    task = replace(
        presets.expert_recipe(common.preset_for(dataset), dataset.crop), network=network.config
    ).task()
    task.networks["expert"].eval().load_state_dict(network.state_dict())
    clips = validation_clips(dataset, "test") or validation_clips(dataset, "val")
    return task.validate(clips, torch.device("cpu")).metrics["accuracy"]


def _trained(title: str, request: TrainingConfig) -> str:
    trained = train(request)
    print(f"{'Had already trained' if trained.was_finished else 'Trained'} {title}", file=sys.stderr)
    for warning in trained.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return request.out
