"""The table of engines, and loading the engine that a model belongs to. This module imports torch."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from lipsync_models.lips import Lips
from lipsync_models.obamanet import ObamaNet
from lipsync_models.wav2lip.generator import Generator
from pipelines.dubbing.engine import Engine
from pipelines.dubbing.morph.engine import MorphEngine
from pipelines.dubbing.obamanet import ObamaNetEngine
from pipelines.dubbing.wav2lip import Wav2LipEngine
from pipelines.faces.model_files import load_lip_mesh
from pipelines.model_store.references import BUILT_IN, LoadedModel, load_model
from pipelines.sync.lip_predictor import LipPredictor

EngineModel = LoadedModel[Any]
"""A model whose network is of one of the classes in `ENGINES`."""


class EngineSpec(NamedTuple):
    """How to build the engine for one class of network."""

    engine_class: Callable[..., Engine]
    """It is called with the `LoadedModel`, followed by whatever `load_extras` returns."""
    gains_from_gpu: bool
    load_extras: Callable[[EngineModel, str | None, LipPredictor | None], tuple[object, ...]] | None = None
    """Loads any other weights that the engine needs. It takes the arguments of `engine_loader`."""


def _load_morph_extras(
    model: EngineModel, face_models: str | None, built_in: LipPredictor | None
) -> tuple[LipPredictor, bytes]:
    if built_in and model.name == load_engine_model().name:
        predictor = built_in
    else:
        predictor = LipPredictor.for_model(model.network, face_models)
    return predictor, load_lip_mesh(face_models)


ENGINES: dict[type[Any], EngineSpec] = {
    Generator: EngineSpec(Wav2LipEngine, gains_from_gpu=True),
    Lips: EngineSpec(MorphEngine, gains_from_gpu=False, load_extras=_load_morph_extras),
    ObamaNet: EngineSpec(ObamaNetEngine, gains_from_gpu=True),
}
"""The engine for each class of network. If a run folder holds several of these, the first is used."""


def load_engine_model(reference: str | None = None) -> EngineModel:
    """Load the model that a REF names, by default the built-in one. Refuse a model that has no engine."""
    return load_model(reference or BUILT_IN, *ENGINES)


def engine_spec(model: EngineModel) -> EngineSpec:
    """Return the entry of `ENGINES` for a model."""
    return ENGINES[type(model.network)]


def engine_loader(
    model: EngineModel, face_models: str | None = None, built_in: LipPredictor | None = None
) -> Callable[[], Engine]:
    """Return a function that builds a model's engine.

    The function holds all the weights, so a driver can send it to workers that have no model files.
    `built_in` is the built-in lip predictor, if the caller has loaded it. An engine with the same model
    shares it, so that the movements for a track are predicted only once.
    """
    spec = engine_spec(model)
    extras = spec.load_extras(model, face_models, built_in) if spec.load_extras else ()
    return partial(spec.engine_class, model, *extras)
