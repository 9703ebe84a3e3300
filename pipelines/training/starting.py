"""The weights that `--init` starts a run from."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lipsync_models import authors, weights
from lipsync_models.discriminator import Discriminator
from lipsync_models.expert import Expert
from lipsync_models.generator import Generator
from lipsync_models.lips import Lips
from lipsync_models.obamanet import ObamaNet
from lipsync_models.occlusion import OcclusionNet
from lipsync_models.reader import Reader
from pipelines import storage
from pipelines.errors import LipsyncError
from pipelines.model_store.references import LoadedModel, load_model, weight_file
from pipelines.training.models.expert import ExpertRecipe
from pipelines.training.models.generator import GeneratorRecipe
from pipelines.training.models.lips.task import LipsRecipe
from pipelines.training.models.obamanet.task import ObamaNetRecipe
from pipelines.training.models.occlusion.task import OcclusionRecipe
from pipelines.training.models.voice import VoiceRecipe
from pipelines.training.request import Recipe

_NETWORKS: dict[type, tuple[Any, ...]] = {
    ExpertRecipe: (Expert,),
    GeneratorRecipe: (Generator, Discriminator),
    LipsRecipe: (Lips,),
    ObamaNetRecipe: (ObamaNet,),
    OcclusionRecipe: (OcclusionNet,),
    VoiceRecipe: (Reader,),
}


def starting_models(references: Sequence[str], recipe: Recipe) -> dict[str, tuple[str, LoadedModel[Any]]]:
    """By kind, each with its reference."""
    classes, found = _NETWORKS[type(recipe)], dict[str, tuple[str, LoadedModel[Any]]]()
    has_gan = isinstance(recipe, GeneratorRecipe) and recipe.loss.adversarial
    for reference in references:
        model = load_model(reference, *(classes if has_gan else classes[:1]))
        if (kind := weights.kind_of(type(model.network))) in found:
            raise LipsyncError(f"--init names two {kind}s: {found[kind][0]} and {reference}")
        found[kind] = reference, model
    # A run folder also holds the discriminator, and a fresh one would unsettle a trained generator.
    run = references[0] if has_gan and found.keys() == {"generator"} else None
    if run and not run.startswith("models:/") and storage.exists(weight_file(run, "discriminator")):
        found["discriminator"] = run, load_model(run, Discriminator)
    return found


def initial_weights(references: Sequence[str], recipe: Recipe, preset: str) -> dict[str, dict[str, Tensor]]:
    initial = {}
    for kind, (reference, model) in starting_models(references, recipe).items():
        config: Any = (
            recipe.discriminator
            if isinstance(recipe, GeneratorRecipe) and kind == "discriminator"
            else recipe.network
        )
        network = model.network.for_texts(config) if isinstance(model.network, Reader) else model.network
        theirs, ours = vars(network.config), vars(config)
        if theirs.get("crop") != ours.get("crop"):
            raise LipsyncError(
                f"{reference} does not fit: it was trained on {theirs['crop']}, "
                f"but the dataset holds {ours['crop']}; shard with {theirs['crop'].shard_options}"
            )
        if other := [
            name.replace("_", " ")
            for name in ours
            if theirs[name] != ours[name] and name not in authors.AS_RUN
        ]:
            raise LipsyncError(
                f"{reference} does not fit: its {kind} differs from the {preset} preset here "
                f"in {', '.join(other)}"
            )
        initial[kind] = network.state_dict()
    return initial
