"""Which engine a model belongs to."""

from lipsync_models.generator import Generator
from pipelines.dubbing.engine import Engine
from pipelines.dubbing.wav2lip import Wav2LipEngine
from pipelines.references import Model, load_model


def load_dubbing_model(reference: str) -> Model[Generator]:
    return load_model(reference, Generator)


def engine_for(model: Model[Generator]) -> Engine:
    return Wav2LipEngine(model.network, model.name)
