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
# By the name of each interface of `pipelines.pyfunc`.
_SIGNATURES = {
    "dub": ModelSignature(
        Schema([ColSpec("string", name) for name in ("video", "audio", "outfile")]),
        Schema([ColSpec("string", "outfile"), ColSpec("long", "frames"), ColSpec("long", "frames_dubbed")]),
        _OVERWRITE,
    ),
    "speak": ModelSignature(
        Schema([ColSpec("string", name) for name in ("text", "outfile")]),
        Schema([ColSpec("string", "outfile"), ColSpec("double", "seconds")]),
        _OVERWRITE,
    ),
    "score": ModelSignature(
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
    """The name of a registered model, and optionally one of its aliases."""

    name: str
    alias: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Registration":
        """Read `NAME` or `NAME@ALIAS`. It is checked now, so that a long run cannot end in a refusal."""
        name, at, alias = text.partition("@")
        if not re.fullmatch(r"\w[\w.-]*", name) or (at and not re.fullmatch(r"[\w-]+", alias, re.ASCII)):
            raise LipsyncError(
                f"cannot register as {text!r}: give NAME or NAME@ALIAS, in letters, digits, - and _"
            )
        if re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
            raise LipsyncError(f"cannot register as {text!r}: MLflow reserves the alias {alias!r}")
        return cls(name, alias or None)


def register(weight_file: str, kind: str, run_id: str, registration: Registration, interface: str) -> str:
    """Make a model version of a run's weights, and return its URI.

    `kind` names the model within the run, and `interface` is `dub`, `speak` or `score`.
    """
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
                signature=_SIGNATURES[interface],
            )
        with redirect_stderr(io.StringIO()):  # MLflow announces this past its logger
            version = mlflow.register_model(logged.model_uri, registration.name).version
        if registration.alias:
            client.set_registered_model_alias(registration.name, registration.alias, version)
    return f"models:/{registration.name}/{version}"


@contextmanager
def registered_weights(uri: str) -> Iterator[tuple[Path, str]]:
    """Download a version's weight file, and give its path and the version's URI. None of its code is run."""
    version = resolve_version(uri)
    with scratch_folder() as folder:
        with _client_for_fetching(uri):
            mlflow.artifacts.download_artifacts(version, dst_path=str(folder))
        files = list(folder.glob("artifacts/*.safetensors"))
        if len(files) != 1:
            raise UnusableFile(uri, "not a usable model", "it was not registered by lipsync")
        yield files[0], version


def resolve_version(uri: str) -> str:
    """Return the URI of the numbered version that this URI names now."""
    name, alias, number = _parse_uri(uri)
    with _client_for_fetching(uri) as client:
        if alias:
            found = client.get_model_version_by_alias(name, alias)
        else:
            found = client.get_model_version(name, number)
    return f"models:/{name}/{found.version}"


def model_name(uri: str) -> str:
    """Return the NAME of a `models:/` URI."""
    return _parse_uri(uri)[0]


def alias_holder(registration: Registration) -> str | None:
    """Return the URI of the version that has an alias, or None if no version has it."""
    with runs.mlflow_client() as client:
        number = client.get_registered_model(registration.name).aliases.get(registration.alias)
    return f"models:/{registration.name}/{number}" if number else None


def move_alias(registration: Registration, holder: str | None, version: str) -> None:
    """Give an alias to a version, unless someone has meanwhile taken it from the expected `holder`."""
    current = alias_holder(registration)
    if current != holder:
        raise LipsyncError(
            f"{registration.alias} was given to {current or 'no version'} meanwhile; run the command again"
        )
    with runs.mlflow_client() as client:
        client.set_registered_model_alias(registration.name, registration.alias, _parse_uri(version)[2])


def link_evaluation(version: str, run_id: str, benchmark: str) -> None:
    """Link a version and an evaluation run: the run lists it as an input, and it gets the run as a tag."""
    name, _, number = _parse_uri(version)
    with runs.mlflow_client() as client:
        client.set_model_version_tag(name, number, f"evaluation.{benchmark}", run_id)
        model = client.get_model_version(name, number).source.removeprefix("models:/")
        client.log_inputs(run_id, models=[LoggedModelInput(model)])


def _parse_uri(uri: str) -> tuple[str, ...]:
    """Return the name, the alias and the version number. One of the last two is empty."""
    parts = re.fullmatch(r"models:/([^/@]+)(?:@([^/@]+)|/(\d+))", uri)
    if not parts:
        raise LipsyncError(f"{uri}: write models:/NAME@ALIAS or models:/NAME/VERSION")
    return parts.groups("")


@contextmanager
def _client_for_fetching(uri: str) -> Iterator[mlflow.MlflowClient]:
    try:
        with runs.mlflow_client() as client:
            yield client
    except LipsyncError as error:
        raise UnusableFile(uri, "cannot be fetched", str(error)) from error
