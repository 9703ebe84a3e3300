"""Reading the tensors of a PyTorch, TorchScript or safetensors file without running any code in it.

The format is recognised from the content, whatever the file is called.
"""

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

# What people often download instead of a model, by its first bytes.
_WRONG_DOWNLOADS = {b"<": "a web page", b"version https://git-lfs": "a Git LFS pointer"}
_UNSAFE_ADVICE = "if you trust it, save its state dict alone with torch.save"
_WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")  # added by DataParallel and torch.compile
_STORAGE_DTYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
}


class BadWeights(ValueError):
    """A file does not hold weights that this version can use. The message says why."""


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return the tensors of a state dict, of a checkpoint that holds one, or of a TorchScript module."""
    with path.open("rb") as file:
        first_bytes = file.read(64)
    try:
        content = _load(path, first_bytes)
    except BadWeights:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        if forbidden := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise BadWeights(f"reading it would run code, {forbidden[1]}; {_UNSAFE_ADVICE}") from error
        if "Unsupported operand" in str(error):
            raise BadWeights(f"it is damaged, or reading it would run code; {_UNSAFE_ADVICE}") from error
        raise BadWeights("it is cut short or damaged") from error
    if isinstance(content, dict):
        content = content.get("state_dict", content.get("model_state_dict", content))
    if not isinstance(content, dict):
        return {}
    return {
        _WRAPPER_PREFIXES.sub("", str(name)): value
        for name, value in content.items()
        if isinstance(value, Tensor)
    }


def _load(path: Path, first_bytes: bytes) -> object:
    # Safetensors is an 8-byte length and then JSON. It goes first: a length may begin like any other format.
    if first_bytes[7:9] == b"\0{":
        return safetensors.torch.load(path.read_bytes())
    if first_bytes.startswith(b"PK"):
        return _load_zip(path)
    if first_bytes.startswith(b"\x80"):
        return _load_pickle(path)
    for prefix, description in _WRONG_DOWNLOADS.items():
        if first_bytes.lstrip().startswith(prefix):
            raise BadWeights(f"it is {description}; download the file itself")
    raise BadWeights("it is not a PyTorch file, nor safetensors" if first_bytes else "it is empty")


def _load_pickle(path: Path) -> object:
    # Given a path instead of an open file, torch would choose the format by its suffix.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        return torch.load(file, map_location="cpu", weights_only=True)


def _load_zip(path: Path) -> object:
    with zipfile.ZipFile(path) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        if f"{folder}/data.pkl" not in archive.namelist():
            raise BadWeights("it is a zip of other files; unpack it")
        if f"{folder}/constants.pkl" not in archive.namelist():  # only TorchScript has this
            return _load_pickle(path)
        return dict(_TorchScriptUnpickler(archive, folder).load().named_values())


class _InertModule:
    """Stands in for every class of a TorchScript archive, and only keeps its attributes."""

    def __setstate__(self, state: object) -> None:
        self._attributes = state if isinstance(state, dict) else {}

    def named_values(self, prefix: str = "") -> Iterator[tuple[str, object]]:
        """Yield the attributes of this module and its children, named as in a state dict."""
        for name, value in self._attributes.items():
            if isinstance(value, _InertModule):
                yield from value.named_values(f"{prefix}{name}.")
            else:
                yield prefix + name, value


class _TorchScriptUnpickler(pickle.Unpickler):
    """Unpickles a TorchScript archive, allowing only what is needed to rebuild its tensors.

    `torch.jit.load` would run the archive's `__setstate__` methods, and `torch.load` has no other way in.
    """

    def __init__(self, archive: zipfile.ZipFile, folder: str) -> None:
        super().__init__(archive.open(f"{folder}/data.pkl"))
        self._archive = archive
        self._folder = folder

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "__torch__":
            return _InertModule
        if module == "torch" and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda values, offset, shape, strides, *_: values.as_strided(shape, strides, offset)
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch.jit._pickle":  # these only say what type a list has
            return lambda value, *_: value
        raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")  # worded like torch's, for `read_tensors`

    def persistent_load(self, storage: Any) -> Tensor:
        _, dtype, key, *_ = storage
        return torch.frombuffer(bytearray(self._archive.read(f"{self._folder}/data/{key}")), dtype=dtype)
