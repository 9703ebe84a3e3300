"""The MLflow model registry: putting weights in, and getting them out."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec

import lipsync_models
import pipelines
from pipelines import experiments, storage
from pipelines.errors import LipsyncError, UnusableFile

# What a registered model imports. It carries this project's own code with it.
_REQUIREMENTS = (
    *("mlflow", "torch", "numpy", "safetensors", "pydantic", "av", "opencv-python-headless"),
    *("ai-edge-litert", "fsspec", "s3fs", "platformdirs", "tqdm", "pip", "huggingface_hub"),
    *("silero-vad", "pillow", "pyworld-prebuilt", "num2words"),
)

_DUBBING = ModelSignature(
    Schema([ColSpec("string", name) for name in ("video", "audio", "outfile")]),
    Schema([ColSpec("string", "outfile"), ColSpec("long", "frames"), ColSpec("long", "frames_dubbed")]),
)
_SIGNATURES = {
    "generator": _DUBBING,
    "lips": _DUBBING,
    "obamanet": _DUBBING,
    "voice": ModelSignature(
        Schema([ColSpec("string", name) for name in ("text", "outfile")]),
        Schema([ColSpec("string", "outfile"), ColSpec("double", "seconds")]),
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
    with experiments.using_store() as client, storage.local_copy(weight_file) as path:
        with mlflow.start_run(run_id):
            logged = mlflow.pyfunc.log_model(
                name=kind,
                python_model=str(Path(__file__).with_name("pyfunc.py")),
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
    parts = re.fullmatch(r"models:/([^/@]+)(?:@([^/@]+)|/(\d+))", uri)
    if not parts:
        raise LipsyncError(f"{uri}: write models:/NAME@ALIAS or models:/NAME/VERSION")
    name, alias, number = parts.groups()
    with TemporaryDirectory(prefix="lipsync-") as folder:
        try:
            with experiments.using_store() as client:
                version = (
                    client.get_model_version_by_alias(name, alias)
                    if alias
                    else client.get_model_version(name, number)
                )
                resolved = f"models:/{name}/{version.version}"
                mlflow.artifacts.download_artifacts(resolved, dst_path=folder)
        except LipsyncError as error:
            raise UnusableFile(uri, "cannot be fetched", str(error)) from error
        files = list(Path(folder).glob("artifacts/*.safetensors"))
        if len(files) != 1:
            raise UnusableFile(uri, "not a usable model", "it was not registered by lipsync")
        yield files[0], resolved
