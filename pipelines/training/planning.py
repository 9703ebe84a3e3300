"""Turning a request into a plan, with all that can be checked before any work starts."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from lipsync_models.lips import Lips
from lipsync_models.speech_encoder import KNOWN_FEATURES
from pipelines.dataset.clips import Clip, spread_rows
from pipelines.dataset.store import Dataset
from pipelines.errors import LipsyncError
from pipelines.model_store.references import LoadedModel, load_model
from pipelines.speech.encoder_weights import load_speech_encoder
from pipelines.speech.tts.visemes import Utterance
from pipelines.sync.lip_predictor import LipPredictor
from pipelines.training.budget import Budget
from pipelines.training.checkpoint import Checkpoint
from pipelines.training.material import open_dataset
from pipelines.training.models.generator import GeneratorRecipe
from pipelines.training.models.lips.labels import LipsLabels
from pipelines.training.models.lips.recordings import read_recordings
from pipelines.training.models.lips.synthetic_speech import babble
from pipelines.training.models.lips.task import LipsMaterial, LipsRecipe
from pipelines.training.models.obamanet.task import ObamaNetRecipe, fit_basis
from pipelines.training.models.voice import VoiceRecipe, usual_frame
from pipelines.training.plan import TrainingPlan
from pipelines.training.request import (
    TrainingConfig,
    expert_for,
    recipe_for,
    steps_of,
    synthetic_minutes,
    teacher_for,
)
from pipelines.training.starting import initial_weights, starting_models

_SURVEYED_CLIPS = 128


def make_plan(
    request: TrainingConfig,
    deadline: float | None,
    version: str | None = None,
    checkpoint: Checkpoint | None = None,
    speech_features: str = "",
) -> tuple[TrainingPlan, dict[str, Any]]:
    """Return the plan for this version of the dataset, and the parameters that describe it.

    A lips run that is resumed gives the `speech_features` that it started with.
    """
    dataset, execution = open_dataset(request, version), request.execution()
    recipe = recipe_for(request, dataset)
    if isinstance(recipe, LipsRecipe):
        features = speech_features or speech_features_of(request, dataset)
        recipe = replace(recipe, network=replace(recipe.network, audio_features=features))
    provenance = {"preset": request.preset_for(dataset), "dataset_fingerprint": dataset.fingerprint}
    budget = Budget(steps_of(request, recipe), deadline, (request.minutes or 0) * 60 / 4)
    if not checkpoint:
        checkpoint = Checkpoint(weights=initial_weights(request.starts, recipe, provenance["preset"]))
    check_batch(request, recipe.batch_size, request.workers or 1, execution.passes)
    make_task: Any = recipe.task
    if expert := expert_for(request, dataset):
        provenance["expert"] = expert.name
    if isinstance(recipe, GeneratorRecipe):
        make_task = partial(recipe.task, expert.network if expert else None)
    if isinstance(recipe, ObamaNetRecipe):
        make_task = partial(recipe.task, fit_basis(_surveyed(dataset), recipe.network))
    if isinstance(recipe, VoiceRecipe):
        make_task = partial(recipe.task, *usual_frame(_surveyed(dataset)))
    if isinstance(recipe, LipsRecipe):  # last, because making speech takes minutes
        minutes = synthetic_minutes(request, recipe)
        teacher = teacher_for(request)
        make_task = partial(recipe.task, _lips_material(request, dataset, recipe, teacher, minutes))
        provenance["synthetic_minutes"] = str(minutes)
        if teacher:
            provenance["teacher"] = teacher.name
    plan = TrainingPlan(
        make_task,
        dataset,
        recipe.batch_size,
        budget,
        request.seed,
        checkpoint,
        provenance,
        execution,
        request.checkpoint_minutes * 60,
        round(request.loader_gib * 2**30),
        expert=expert,
    )
    settings = {
        key: value
        for key, value in _flattened(asdict(recipe)).items()
        if not isinstance(value, tuple) or len(str(value)) < 40
    }
    chosen = {
        "zero_stage": execution.zero_stage,
        "precision": execution.precision,
        "accumulate": execution.passes,
    }
    return plan, asdict(request) | settings | provenance | chosen | {
        "data": dataset.location,
        "init": " ".join(request.starts) or None,
        "steps": budget.steps,
    }


def lineage_of(request: TrainingConfig, dataset: Dataset, mark: str) -> list[str]:
    """Of a new run with this mark. Its record keeps it, as `--init` may be gone when it resumes."""
    starts = starting_models(request.starts, recipe_for(request, dataset))
    models = [expert_for(request, dataset), teacher_for(request), *(model for _, model in starts.values())]
    return sorted({f"run:{mark}"}.union(*(model.lineage for model in models if model)))


def speech_features_of(request: TrainingConfig, dataset: Dataset) -> str:
    """Name the speech features of a new lips run, or return "" for a run of another model.

    They are those of the model that the run starts from, if that uses the same Whisper as the preset.
    """
    recipe = recipe_for(request, dataset)
    if not isinstance(recipe, LipsRecipe):
        return ""
    if request.starts:
        own = load_model(request.starts[0], Lips).network.config.audio_features
        if KNOWN_FEATURES[own].whisper == KNOWN_FEATURES[recipe.network.audio_features].whisper:
            return own
    return recipe.network.audio_features


def check_batch(request: TrainingConfig, batch_size: int, workers: int, passes: int) -> None:
    fewest = 2 if request.model == "expert" else 1  # an expert's negatives come from its own batch
    if batch_size < fewest:
        raise LipsyncError(f"an expert needs a --batch-size of at least {fewest}")
    if batch_size % (workers * passes) or batch_size // (workers * passes) < fewest:
        parts, options = (f" in {passes} passes", ", --accumulate") if passes > 1 else ("", "")
        raise LipsyncError(
            f"a batch of {batch_size} cannot be shared evenly among {workers} workers{parts}, "
            f"at least {fewest} each; change --batch-size{options} or --workers"
        )


def _surveyed(dataset: Dataset) -> list[Clip]:
    return [Clip(row, dataset.crop.size) for row in spread_rows(dataset, "train", _SURVEYED_CLIPS)]


def _lips_material(
    request: TrainingConfig,
    dataset: Dataset,
    recipe: LipsRecipe,
    teacher: LoadedModel[Lips] | None,
    minutes: int,
) -> LipsMaterial:
    recordings = read_recordings(request.recordings) if request.recordings else []
    return LipsMaterial(
        load_speech_encoder(features=recipe.network.audio_features),
        LipsLabels.of(dataset),
        _synthetic_speech(minutes) + recordings,
        LipPredictor.of(teacher.network) if teacher else None,
    )


def _synthetic_speech(minutes: int) -> list[Utterance]:
    try:
        return babble(minutes)
    except LipsyncError as error:
        raise LipsyncError(f"{error}; or train on footage alone, with --synthetic-minutes 0") from error


def _flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
