"""The tensors in a PyTorch or safetensors file, whatever its name. Nothing in the file is run."""

import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

_NOT_DOWNLOADED = {b"<": "a web page", b"version https://git-lfs": "a Git LFS pointer"}
_ADVICE = "if you trust it, save its state dict alone with torch.save"
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")  # of DataParallel and torch.compile
_STORAGES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
}


class BadWeights(ValueError):
    """A file that does not hold weights this version can use."""


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Those of a state dict, of a checkpoint's `state_dict`, or of a TorchScript module."""
    with path.open("rb") as file:
        opening = file.read(64)
    try:
        content = _content(path, opening)
    except BadWeights:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        if called := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise BadWeights(f"reading it would run code, {called[1]}; {_ADVICE}") from error
        if "Unsupported operand" in str(error):
            raise BadWeights(f"it is damaged, or reading it would run code; {_ADVICE}") from error
        raise BadWeights("it is cut short or damaged") from error
    if isinstance(content, dict):
        content = content.get("state_dict", content.get("model_state_dict", content))
    found = content.items() if isinstance(content, dict) else ()
    return {_WRAPPERS.sub("", str(name)): each for name, each in found if isinstance(each, Tensor)}


def _content(path: Path, opening: bytes) -> object:
    if opening[7:9] == b"\0{":  # a length, which may begin with any of the signs below, and JSON
        return safetensors.torch.load(path.read_bytes())
    if opening.startswith(b"PK"):
        return _content_of_archive(path)
    if opening.startswith(b"\x80"):
        return _unpickled(path)
    for sign, what in _NOT_DOWNLOADED.items():
        if opening.lstrip().startswith(sign):
            raise BadWeights(f"it is {what}; download the file itself")
    raise BadWeights("it is not a PyTorch file, nor safetensors" if opening else "it is empty")


def _unpickled(path: Path) -> object:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # by name, it goes by the suffix
        return torch.load(file, map_location="cpu", weights_only=True)


def _content_of_archive(path: Path) -> object:
    with zipfile.ZipFile(path) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        if f"{folder}/data.pkl" not in archive.namelist():
            raise BadWeights("it is a zip of other files; unpack it")
        if f"{folder}/constants.pkl" not in archive.namelist():
            return _unpickled(path)
        return dict(_ScriptReader(archive, folder).load().tensors())


class _Module:
    """Stands in for each class of a TorchScript archive, and only keeps its attributes."""

    def __setstate__(self, state: object) -> None:
        self._attributes = state if isinstance(state, dict) else {}

    def tensors(self, prefix: str = "") -> Iterator[tuple[str, object]]:
        for name, value in self._attributes.items():
            yield from (
                value.tensors(f"{prefix}{name}.") if isinstance(value, _Module) else [(prefix + name, value)]
            )


class _ScriptReader(pickle.Unpickler):
    """`torch.jit.load` runs the archive's `__setstate__` methods, and `torch.load` has no other way in."""

    def __init__(self, archive: zipfile.ZipFile, folder: str) -> None:
        super().__init__(archive.open(f"{folder}/data.pkl"))
        self._archive, self._folder = archive, folder

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "__torch__":
            return _Module
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda values, offset, shape, strides, *_: values.as_strided(shape, strides, offset)
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch.jit._pickle":  # these only say what type a list has
            return lambda value, *_: value
        raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")

    def persistent_load(self, storage: Any) -> Tensor:
        _, dtype, key, *_ = storage
        return torch.frombuffer(bytearray(self._archive.read(f"{self._folder}/data/{key}")), dtype=dtype)
