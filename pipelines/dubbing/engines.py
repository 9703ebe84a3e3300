"""Which engine a model belongs to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

from lipsync_models.generator import Generator
from lipsync_models.lips import Lips
from lipsync_models.obamanet import ObamaNet
from pipelines.dubbing.engine import Engine
from pipelines.dubbing.morph.engine import MorphEngine
from pipelines.dubbing.obamanet import ObamaNetEngine
from pipelines.dubbing.wav2lip import Wav2LipEngine
from pipelines.faces.model_files import load_lip_mesh
from pipelines.model_store.references import BUILT_IN, LoadedModel, load_model
from pipelines.sync.lip_predictor import LipPredictor


@dataclass(frozen=True)
class DubbingModel:
    """Registered models carry code that asks this for its `engine`."""

    engine: Callable[[], Engine]


def load_engine_model(reference: str | None = None) -> LoadedModel[Generator | Lips | ObamaNet]:
    return load_model(reference or BUILT_IN, Generator, Lips, ObamaNet)


def engine_loader(
    model: LoadedModel[Generator | Lips | ObamaNet],
    face_models: str | None = None,
    built_in: LipPredictor | None = None,
) -> Callable[[], Engine]:
    """It holds all the weights. A driver can hand it to its workers, which so need no files.

    It shares the `built_in` listener if that is of the same model, and then a track is heard only once.
    """
    if isinstance(model.network, Generator):
        return partial(Wav2LipEngine, cast(LoadedModel[Generator], model))
    if isinstance(model.network, ObamaNet):
        return partial(ObamaNetEngine, cast(LoadedModel[ObamaNet], model))
    if not (listener := built_in) or model.name != load_engine_model().name:
        listener = LipPredictor.of(model.network, face_models)
    return partial(MorphEngine, cast(LoadedModel[Lips], model), listener, load_lip_mesh(face_models))


def load_dubbing_model(reference: str | None = None, face_models: str | None = None) -> DubbingModel:
    return DubbingModel(engine_loader(load_engine_model(reference), face_models))
