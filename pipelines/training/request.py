"""What a user asks to have trained, checked and turned into a plan before any work starts."""

import math
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from torch import Tensor

from lipsync_models import audio, weights
from lipsync_models.discriminator import Discriminator
from lipsync_models.expert import Expert
from lipsync_models.generator import Generator
from lipsync_models.lips import Lips
from lipsync_models.steps import OFF_SYNC_FRAMES
from pipelines import storage
from pipelines.dataset.extraction import SHORTEST_CLIP
from pipelines.dataset.store import Dataset
from pipelines.errors import LipsyncError
from pipelines.references import load_model, weight_file
from pipelines.speech.babble import babble
from pipelines.speech.encoder_file import load_speech_encoder
from pipelines.speech.voices import Utterance
from pipelines.training import presets
from pipelines.training.budget import Budget
from pipelines.training.expert_task import ExpertRecipe
from pipelines.training.generator_task import GeneratorRecipe
from pipelines.training.lips_task import LipsRecipe
from pipelines.training.plan import Plan

Recipe = ExpertRecipe | GeneratorRecipe | LipsRecipe

_NETWORKS = {ExpertRecipe: Expert, GeneratorRecipe: Generator, LipsRecipe: Lips}
_MOST_SYNTHETIC_MINUTES, _STEPS_PER_SYNTHETIC_MINUTE = 30, 50
_LONGEST_WINDOW = SHORTEST_CLIP - 2 * OFF_SYNC_FRAMES  # every window then has a negative in its clip


@dataclass(frozen=True)
class Request:
    model: str
    data: str
    out: str
    preset: str = "small"
    workers: int | None = None
    steps: int | None = None
    minutes: float | None = None
    expert: str | None = None
    init: str | None = None
    register: str | None = None
    gan: bool = True
    window: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    synthetic_minutes: int | None = None


def make_plan(request: Request, deadline: float | None) -> tuple[Plan, dict[str, Any]]:
    """The plan, and the parameters that describe it."""
    dataset = _open_dataset(request.data)
    provenance = {"preset": request.preset, "dataset_fingerprint": dataset.fingerprint}
    recipe: Recipe
    make_task: Any
    if request.model != "lips" and request.synthetic_minutes is not None:
        raise LipsyncError("--synthetic-minutes is for training the lips")
    if request.model == "lips":
        recipe = _lips_recipe(request)
    elif request.model == "expert":
        recipe = _expert_recipe(request, dataset)
        make_task = recipe.task
    else:
        if not request.expert:
            raise LipsyncError(
                "the generator learns from a sync expert: train one, and name it with --expert"
            )
        if request.window:
            raise LipsyncError("--window is the expert's setting; the generator takes it from --expert")
        expert = load_model(request.expert, Expert)
        if expert.network.config.crop != dataset.crop:
            raise LipsyncError(
                f"{request.expert} was trained on {expert.network.config.crop}, "
                f"but the dataset holds {dataset.crop}"
            )
        recipe = _generator_recipe(request, dataset)
        make_task = partial(recipe.task, expert.network)
        provenance["expert"] = expert.name
    budget = Budget(
        request.steps or (None if deadline else recipe.steps), deadline, (request.minutes or 0) * 60 / 4
    )
    initial = _initial_weights(request.init, recipe, request.preset) if request.init else {}
    check_batch(request, recipe.batch_size, request.workers or 1)
    if isinstance(recipe, LipsRecipe):  # last, because making speech takes minutes
        minutes = _synthetic_minutes(request, recipe)
        make_task = partial(recipe.task, load_speech_encoder(), _synthetic_speech(minutes))
        provenance["synthetic_minutes"] = str(minutes)
    plan = Plan(make_task, dataset, recipe.batch_size, budget, request.seed, initial, provenance)
    settings = {
        key: value
        for key, value in _flattened(asdict(recipe)).items()
        if not isinstance(value, tuple) or len(str(value)) < 40
    }
    return plan, {
        **asdict(request),
        **settings,
        **provenance,
        "data": dataset.location,
        "steps": budget.steps,
    }


def check_batch(request: Request, batch_size: int, workers: int) -> None:
    fewest = 2 if request.model == "expert" else 1  # an expert's negatives come from its own batch
    if batch_size % workers or batch_size // workers < fewest:
        raise LipsyncError(
            f"a batch of {batch_size} cannot be shared evenly among {workers} workers, "
            f"at least {fewest} each; change --batch-size or --workers"
        )


def _open_dataset(location: str) -> Dataset:
    dataset = Dataset.open(location)
    if dataset.audio_features != audio.FEATURES:
        raise LipsyncError(f"{location} holds the audio features {dataset.audio_features!r}; upgrade lipsync")
    for split in ("train", "val"):
        if not dataset.split(split):
            raise LipsyncError(
                f"{location} has no clips in its {split} split; "
                f"add videos, or shard with --splits and a {split}.txt"
            )
    return dataset


def _expert_recipe(request: Request, dataset: Dataset) -> ExpertRecipe:
    if request.expert or not request.gan:
        raise LipsyncError("--expert and --no-gan are for training the generator")
    recipe = presets.expert_recipe(request.preset, dataset.crop)
    window = request.window or recipe.network.window
    if window > _LONGEST_WINDOW:
        raise LipsyncError(f"the expert's window is at most {_LONGEST_WINDOW} frames, not {window}")
    return replace(recipe, network=replace(recipe.network, window=window), **_overrides(request, recipe))


def _generator_recipe(request: Request, dataset: Dataset) -> GeneratorRecipe:
    recipe = presets.generator_recipe(request.preset, dataset.crop)
    loss = recipe.loss if request.gan else replace(recipe.loss, adversarial=0.0)
    return replace(recipe, loss=loss, **_overrides(request, recipe))


def _lips_recipe(request: Request) -> LipsRecipe:
    if request.expert or request.window or not request.gan:
        raise LipsyncError("--expert, --window and --no-gan are not for training the lips")
    recipe = presets.lips_recipe(request.preset)
    return replace(recipe, **_overrides(request, recipe))


def _synthetic_minutes(request: Request, recipe: LipsRecipe) -> int:
    """By default, no more than the run has time to make and to learn from."""
    if request.synthetic_minutes is not None:
        return request.synthetic_minutes
    steps = request.steps or recipe.steps
    return math.ceil(
        min(_MOST_SYNTHETIC_MINUTES, steps / _STEPS_PER_SYNTHETIC_MINUTE, request.minutes or math.inf)
    )


def _synthetic_speech(minutes: int) -> list[Utterance]:
    try:
        return babble(minutes)
    except LipsyncError as error:
        raise LipsyncError(f"{error}; or train on footage alone, with --synthetic-minutes 0") from error


def _overrides(request: Request, recipe: Recipe) -> dict[str, Any]:
    rate = request.learning_rate or recipe.optimisation.learning_rate
    return {
        "batch_size": request.batch_size or recipe.batch_size,
        "optimisation": replace(recipe.optimisation, learning_rate=rate),
    }


def _initial_weights(reference: str, recipe: Recipe, preset: str) -> dict[str, dict[str, Tensor]]:
    wanted: list[tuple[Any, object]] = [(_NETWORKS[type(recipe)], recipe.network)]
    # A run folder also holds the discriminator, and a fresh one would unsettle a trained generator.
    if (
        isinstance(recipe, GeneratorRecipe)
        and not reference.startswith("models:/")
        and storage.exists(weight_file(reference, "discriminator"))
    ):
        wanted.append((Discriminator, recipe.discriminator))
    initial = {}
    for cls, config in wanted:
        network = load_model(reference, cls).network
        if network.config != config:
            raise LipsyncError(
                f"{reference} does not fit: its {weights.kind_of(cls)} has other layers, "
                f"crops or another window than the {preset} preset has here"
            )
        initial[weights.kind_of(cls)] = network.state_dict()
    return initial


def _flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
