"""What a user asks to have trained, and the recipe that it comes to."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import safetensors.torch

from lipsync_models.crops import BOX, RIGID
from lipsync_models.expert import Expert
from lipsync_models.lips import Lips
from lipsync_models.reader import ReaderConfig
from lipsync_models.steps import OFF_SYNC_FRAMES
from pipelines import storage
from pipelines.dataset.build.extraction import SHORTEST_CLIP
from pipelines.dataset.lines import SpokenLines
from pipelines.dataset.store import Dataset
from pipelines.dataset.stream import POOL_BYTES
from pipelines.dataset.subsets import Subset
from pipelines.errors import LipsyncError
from pipelines.model_store.references import BUILT_IN, LoadedModel, load_model
from pipelines.speech.text.spelling import check_language
from pipelines.training import presets
from pipelines.training.distributed.execution import Execution
from pipelines.training.models.expert import ExpertRecipe
from pipelines.training.models.generator import GeneratorRecipe
from pipelines.training.models.lips.recordings import recording_files
from pipelines.training.models.lips.task import LipsRecipe
from pipelines.training.models.obamanet.task import ObamaNetRecipe
from pipelines.training.models.occlusion.task import OcclusionRecipe
from pipelines.training.models.voice import VoiceRecipe
from pipelines.utils.redaction import redact

Recipe = ExpertRecipe | GeneratorRecipe | LipsRecipe | ObamaNetRecipe | OcclusionRecipe | VoiceRecipe

_MOST_SYNTHETIC_MINUTES, _STEPS_PER_SYNTHETIC_MINUTE = 30, 50
_LONGEST_WINDOW = SHORTEST_CLIP - 2 * OFF_SYNC_FRAMES  # every window then has a negative in its clip


@dataclass(frozen=True)
class TrainingConfig:
    model: str
    data: str
    out: str
    preset: str | None = None
    workers: int | None = None
    steps: int | None = None
    minutes: float | None = None
    expert: str | None = None
    init: Sequence[str] = ()
    register: str | None = None
    gan: bool = True
    no_expert: bool = False
    tune_expert: bool = False
    window: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    synthetic_minutes: int | None = None
    teacher: str | None = None
    recordings: str | None = None
    speaker: str | None = None
    language: str | None = None
    zero_stage: int | None = None
    precision: str | None = None
    accumulate: int | None = None
    deepspeed: str | None = None
    checkpoint_minutes: float = 5
    loader_gib: float = POOL_BYTES / 2**30

    def spoken_language(self) -> str:
        return check_language(self.language or ReaderConfig.language)

    @property
    def starts(self) -> Sequence[str]:
        """The models that the run starts from. One speaker's lips are by default the shipped ones, tuned."""
        if self.model == "lips" and self.speaker is not None and not self.init:
            return [BUILT_IN]
        return self.init

    def preset_for(self, dataset: Dataset) -> str:
        draws_boxes = dataset.crop.geometry == BOX and self.model in ("expert", "generator")
        return self.preset or ("paper" if draws_boxes else "small")

    def execution(self) -> Execution:
        return Execution.parse(self.zero_stage, self.precision, self.accumulate, self.deepspeed)


def settings_of(request: TrainingConfig, dataset: Dataset) -> dict[str, Any]:
    """What must stay the same when a run is resumed. Spelling out a default changes nothing."""
    recipe = recipe_for(request, dataset)
    expert = expert_for(request, dataset)
    teacher = teacher_for(request)
    starts = [
        each if each.startswith(("models:/", BUILT_IN)) else redact(storage.resolved(each))
        for each in request.starts
    ]
    deciding = request.execution().deciding()
    return {
        "the model": request.model,
        "--preset": request.preset_for(dataset),
        "--steps": steps_of(request, recipe),
        "--minutes": request.minutes,
        "--batch-size": recipe.batch_size,
        "--learning-rate": recipe.optimisation.learning_rate,
        "--seed": request.seed,
        "--expert": _digest(expert.network) if expert else None,
        "--tune-expert": "given" if request.tune_expert else None,
        "--init": " and ".join(sorted(starts)) or None,
        "--no-gan": None if request.gan else "given",
        "--window": recipe.network.window if isinstance(recipe, ExpertRecipe) else None,
        "--synthetic-minutes": synthetic_minutes(request, recipe) if isinstance(recipe, LipsRecipe) else None,
        "--teacher": _digest(teacher.network) if teacher else None,
        "--recordings": _summary_of_recordings(request.recordings) if request.recordings else None,
        "--speaker": dataset.speaker if isinstance(dataset, Subset) else None,
        "--language": recipe.network.language if isinstance(recipe, VoiceRecipe) else None,
        "--precision": deciding.pop("precision"),
        **deciding,
    }


def refuse_foreign_options(request: TrainingConfig) -> None:
    for option, is_given, models in (
        ("--expert", request.expert, ["generator"]),
        ("--no-expert", request.no_expert, ["generator"]),
        ("--tune-expert", request.tune_expert, ["generator"]),
        ("--no-gan", not request.gan, ["generator"]),
        ("--window", request.window, ["expert"]),
        ("--synthetic-minutes", request.synthetic_minutes is not None, ["lips"]),
        ("--teacher", request.teacher, ["lips"]),
        ("--recordings", request.recordings, ["lips"]),
        ("--preset large", request.preset == "large", ["lips"]),
        ("--speaker", request.speaker is not None, ["lips", "obamanet", "voice"]),
        ("--language", request.language, ["voice"]),
        ("--register", request.register, ["expert", "generator", "lips", "obamanet", "voice"]),
    ):
        if is_given and request.model not in models:
            raise LipsyncError(
                f"{option} is for training the {' or the '.join(models)}, not the {request.model}"
            )


def recipe_for(request: TrainingConfig, dataset: Dataset) -> Recipe:
    if request.model in ("lips", "obamanet") and dataset.crop.geometry != RIGID:
        raise LipsyncError(
            f"the {request.model} model measures mouths, which {dataset.crop} stretch; "
            "shard into a new folder without --geometry"
        )
    recipe = _RECIPES[request.model](request, dataset)
    optimisation = recipe.optimisation
    return replace(
        recipe,
        batch_size=request.batch_size or recipe.batch_size,
        optimisation=replace(optimisation, learning_rate=request.learning_rate or optimisation.learning_rate),
    )


def steps_of(request: TrainingConfig, recipe: Recipe) -> int | None:
    return request.steps or (None if request.minutes else recipe.steps)


def expert_for(request: TrainingConfig, dataset: Dataset) -> LoadedModel[Expert] | None:
    if request.no_expert and (request.expert or request.tune_expert):
        raise LipsyncError("--no-expert goes with neither --expert nor --tune-expert")
    if request.no_expert or request.model != "generator":
        return None
    if not request.expert:
        raise LipsyncError("the generator learns from a sync expert: train one, and name it with --expert")
    expert = load_model(request.expert, Expert)
    if expert.network.config.crop != dataset.crop:
        raise LipsyncError(
            f"{request.expert} was trained on {expert.network.config.crop}, "
            f"but the dataset holds {dataset.crop}; shard with {expert.network.config.crop.shard_options}"
        )
    return expert


def teacher_for(request: TrainingConfig) -> LoadedModel[Lips] | None:
    if request.recordings and not request.teacher:
        raise LipsyncError(f"--recordings need a --teacher to label them, such as {BUILT_IN}")
    return load_model(request.teacher, Lips) if request.teacher else None


def synthetic_minutes(request: TrainingConfig, recipe: LipsRecipe) -> int:
    """By default, no more than the run has time to make and to learn from."""
    if request.synthetic_minutes is not None:
        return request.synthetic_minutes
    if request.speaker is not None:  # the model that is tuned knows the visemes already
        return 0
    steps = request.steps or recipe.steps
    return math.ceil(
        min(_MOST_SYNTHETIC_MINUTES, steps / _STEPS_PER_SYNTHETIC_MINUTE, request.minutes or math.inf)
    )


def _digest(network: Expert | Lips) -> str:
    """Of the weights themselves, whichever file they came in."""
    tensors = safetensors.torch.save({name: each.contiguous() for name, each in network.state_dict().items()})
    return f"weights {hashlib.sha256(tensors).hexdigest()[:12]}"


def _summary_of_recordings(folder: str) -> str:
    """Describe the files by their names and sizes, which stay the same when the folder is copied."""
    sizes = {name: storage.size_from_stamp(stamp) for name, stamp in recording_files(folder).items()}
    return f"{len(sizes)} files ({storage.fingerprint(sizes)})"


def _lips_recipe(request: TrainingConfig, dataset: Dataset) -> LipsRecipe:
    recipe = presets.lips_recipe(request.preset_for(dataset))
    if request.preset == "large" and request.speaker is not None and not request.init:
        raise LipsyncError("the shipped lips model is small; name a large one to fine-tune with --init")
    return recipe if request.speaker is None else presets.for_one_speaker(recipe)


def _expert_recipe(request: TrainingConfig, dataset: Dataset) -> ExpertRecipe:
    recipe = presets.expert_recipe(request.preset_for(dataset), dataset.crop)
    window = request.window or recipe.network.window
    if window > _LONGEST_WINDOW:
        raise LipsyncError(f"the expert's window is at most {_LONGEST_WINDOW} frames, not {window}")
    return replace(recipe, network=replace(recipe.network, window=window))


def _generator_recipe(request: TrainingConfig, dataset: Dataset) -> GeneratorRecipe:
    recipe = presets.generator_recipe(request.preset_for(dataset), dataset.crop)
    loss = recipe.loss if request.gan else replace(recipe.loss, adversarial=0.0)
    return replace(
        recipe,
        loss=replace(loss, sync=0.0) if request.no_expert else loss,
        expert_optimisation=presets.EXPERT_TUNING if request.tune_expert else None,
    )


def _voice_recipe(request: TrainingConfig, lines: Dataset) -> VoiceRecipe:
    recipe, texts = presets.voice_recipe(request.preset_for(lines)), cast(SpokenLines, lines).texts("train")
    alphabet, longest = "".join(sorted(set("".join(texts)))), max(map(len, texts))
    network = replace(
        recipe.network, alphabet=alphabet, language=request.spoken_language(), longest_text=longest
    )
    return replace(recipe, network=network)


_RECIPES: dict[str, Callable[[TrainingConfig, Dataset], Recipe]] = {
    "expert": _expert_recipe,
    "generator": _generator_recipe,
    "lips": _lips_recipe,
    "obamanet": lambda request, dataset: presets.obamanet_recipe(request.preset_for(dataset), dataset.crop),
    "occlusion": lambda request, dataset: presets.occlusion_recipe(request.preset_for(dataset), dataset.crop),
    "voice": _voice_recipe,
}
