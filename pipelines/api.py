"""The names that programs may rely on. `docs/api.md` describes them."""

import os
from functools import partial

from pipelines.dubbing.dubber import Dubber, predict_movements_lazily
from pipelines.dubbing.engine import Engine
from pipelines.dubbing.options import Location, Options
from pipelines.dubbing.report import Report
from pipelines.errors import LipsyncError
from pipelines.faces.detectors import load_detector
from pipelines.faces.model_files import load_face_models
from pipelines.speech.script import Script
from pipelines.speech.tts.voices import load_voice

__all__ = ["Dubber", "LipsyncError", "Options", "Report", "Script", "load_dubber", "load_voice"]


def load_dubber(
    model: Location | None = None, face_models: Location | None = None, show_progress: bool = False
) -> Dubber:
    """`model` is a REF, by default the built-in one. It is read, and so checked, in the first dub."""
    reference, folder = (os.fspath(location) if location else None for location in (model, face_models))
    hear = partial(predict_movements_lazily, face_models=folder)
    engine, detector = partial(_load_engine, reference, folder), partial(load_detector, folder=folder)
    return Dubber(engine, load_face_models(folder), show_progress, hear, detector)


def _load_engine(reference: str | None, face_models: str | None) -> Engine:
    from pipelines.dubbing.engines import load_dubbing_model  # imports torch, which takes a second

    return load_dubbing_model(reference, face_models).engine()
