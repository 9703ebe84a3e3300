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
from pipelines.references import BUILT_IN, Model, load_model
from pipelines.speech.listener import Listener


@dataclass(frozen=True)
class DubbingModel:
    """Registered models carry code that asks this for its `engine`."""

    engine: Callable[[], Engine]


def load_listener(face_models: str | None = None) -> Listener:
    """The built-in one, which tells whose voice a source has, whatever the engine."""
    return Listener.of(load_model(BUILT_IN, Lips).network, face_models)


def load_weights(reference: str | None = None) -> Model[Generator | Lips | ObamaNet]:
    return load_model(reference or BUILT_IN, Generator, Lips, ObamaNet)


def engine_loader(
    model: Model[Generator | Lips | ObamaNet],
    face_models: str | None = None,
    built_in: Listener | None = None,
) -> Callable[[], Engine]:
    """It holds all the weights. A driver can hand it to its workers, which so need no files.

    It shares the `built_in` listener if that is of the same model, and then a track is heard only once.
    """
    if isinstance(model.network, Generator):
        return partial(Wav2LipEngine, cast(Model[Generator], model))
    if isinstance(model.network, ObamaNet):
        return partial(ObamaNetEngine, cast(Model[ObamaNet], model))
    if not (listener := built_in) or model.name != load_weights().name:
        listener = Listener.of(model.network, face_models)
    return partial(MorphEngine, cast(Model[Lips], model), listener, load_lip_mesh(face_models))


def load_dubbing_model(reference: str | None = None, face_models: str | None = None) -> DubbingModel:
    return DubbingModel(engine_loader(load_weights(reference), face_models))
