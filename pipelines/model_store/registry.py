"""The MLflow model registry: putting weights in, getting them out, and moving aliases."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import mlflow
import numpy as np
from mlflow.entities import LoggedModelInput
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec

import lipsync_models
import pipelines
from pipelines import storage
from pipelines.errors import LipsyncError, UnusableFile
from pipelines.model_store import runs
from pipelines.utils.scratch import scratch_folder

# What a registered model imports. It carries this project's own code with it.
_REQUIREMENTS = (
    *("mlflow", "torch", "numpy", "safetensors", "pydantic", "av", "opencv-python-headless"),
    *("ai-edge-litert", "fsspec", "s3fs", "platformdirs", "tqdm", "pip", "huggingface_hub"),
    *("silero-vad", "pillow", "pyworld-prebuilt", "num2words", "aiohttp"),
)

_OVERWRITE = ParamSchema([ParamSpec("overwrite", "boolean", False)])
_DUBBING = ModelSignature(
    Schema([ColSpec("string", name) for name in ("video", "audio", "outfile")]),
    Schema([ColSpec("string", "outfile"), ColSpec("long", "frames"), ColSpec("long", "frames_dubbed")]),
    _OVERWRITE,
)
_SIGNATURES = {
    "generator": _DUBBING,
    "lips": _DUBBING,
    "obamanet": _DUBBING,
    "voice": ModelSignature(
        Schema([ColSpec("string", name) for name in ("text", "outfile")]),
        Schema([ColSpec("string", "outfile"), ColSpec("double", "seconds")]),
        _OVERWRITE,
    ),
    "expert": ModelSignature(
        Schema(
            [
                TensorSpec(np.dtype("uint8"), (-1, -1, -1, -1, 3), "crops"),
                TensorSpec(np.dtype("float32"), (-1, 80, 16), "mels"),
            ]
        ),
        Schema([TensorSpec(np.dtype("float32"), (-1,))]),
    ),
}


@dataclass(frozen=True)
class Registration:
    name: str
    alias: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Registration":
        """`NAME` or `NAME@ALIAS`, checked now so that a long training cannot end in a refusal."""
        name, at, alias = text.partition("@")
        if not re.fullmatch(r"\w[\w.-]*", name) or (at and not re.fullmatch(r"[\w-]+", alias, re.ASCII)):
            raise LipsyncError(
                f"cannot register as {text!r}: give NAME or NAME@ALIAS, in letters, digits, - and _"
            )
        if re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
            raise LipsyncError(f"cannot register as {text!r}: MLflow reserves the alias {alias!r}")
        return cls(name, alias or None)


def register(weight_file: str, kind: str, run_id: str, registration: Registration) -> str:
    """Make a model version of a run's weights, and return its URI."""
    with runs.mlflow_client() as client, storage.local_copy(weight_file) as path:
        with mlflow.start_run(run_id):
            logged = mlflow.pyfunc.log_model(
                name=kind,
                python_model=str(Path(pipelines.__file__).with_name("pyfunc.py")),
                artifacts={"weights": str(path)},
                code_paths=[package.__path__[0] for package in (pipelines, lipsync_models)],
                pip_requirements=[
                    f"{name}=={metadata.version(name).partition('+')[0]}" for name in _REQUIREMENTS
                ],
                signature=_SIGNATURES[kind],
            )
        with redirect_stderr(io.StringIO()):  # MLflow announces this past its logger
            version = mlflow.register_model(logged.model_uri, registration.name).version
        if registration.alias:
            client.set_registered_model_alias(registration.name, registration.alias, version)
    return f"models:/{registration.name}/{version}"


@contextmanager
def registered_weights(uri: str) -> Iterator[tuple[Path, str]]:
    """A version's weight file, and the URI with its alias resolved. None of its code is run."""
    version = resolve_version(uri)
    with scratch_folder() as folder:
        with _fetching(uri):
            mlflow.artifacts.download_artifacts(version, dst_path=str(folder))
        files = list(folder.glob("artifacts/*.safetensors"))
        if len(files) != 1:
            raise UnusableFile(uri, "not a usable model", "it was not registered by lipsync")
        yield files[0], version


def resolve_version(uri: str) -> str:
    """The URI of the version that this one names now."""
    name, alias, number = _parts(uri)
    with _fetching(uri) as client:
        found = (
            client.get_model_version_by_alias(name, alias)
            if alias
            else client.get_model_version(name, number)
        )
    return f"models:/{name}/{found.version}"


def model_name(uri: str) -> str:
    return _parts(uri)[0]


def alias_holder(place: Registration) -> str | None:
    with runs.mlflow_client() as client:
        number = client.get_registered_model(place.name).aliases.get(place.alias)
    return f"models:/{place.name}/{number}" if number else None


def move_alias(place: Registration, holder: str | None, version: str) -> None:
    """Only from the holder that was expected."""
    if (now := alias_holder(place)) != holder:
        raise LipsyncError(
            f"{place.alias} was given to {now or 'no version'} meanwhile; run the command again"
        )
    with runs.mlflow_client() as client:
        client.set_registered_model_alias(place.name, place.alias, _parts(version)[2])


def link_evaluation(version: str, run_id: str, benchmark: str) -> None:
    """The run lists the model as an input, and the version names its latest run on that benchmark."""
    name, _, number = _parts(version)
    with runs.mlflow_client() as client:
        client.set_model_version_tag(name, number, f"evaluation.{benchmark}", run_id)
        model = client.get_model_version(name, number).source.removeprefix("models:/")
        client.log_inputs(run_id, models=[LoggedModelInput(model)])


def _parts(uri: str) -> tuple[str, ...]:
    """The name, and either an alias or a number."""
    if not (parts := re.fullmatch(r"models:/([^/@]+)(?:@([^/@]+)|/(\d+))", uri)):
        raise LipsyncError(f"{uri}: write models:/NAME@ALIAS or models:/NAME/VERSION")
    return parts.groups("")


@contextmanager
def _fetching(uri: str) -> Iterator[mlflow.MlflowClient]:
    try:
        with runs.mlflow_client() as client:
            yield client
    except LipsyncError as error:
        raise UnusableFile(uri, "cannot be fetched", str(error)) from error
