"""The `syncnet-python` package as a reference, and weights to stand in for the published ones."""

import runpy
from functools import cache
from importlib.metadata import distribution
from types import SimpleNamespace
from unittest.mock import patch

import torch


@cache
def reference_module(module):
    """Run one module of the package by itself, because its `__init__` needs more than is installed."""
    path = distribution("syncnet-python").locate_file(f"syncnet_python/{module}.py")
    return SimpleNamespace(**runpy.run_path(str(path)))


def reference_network(path):
    """Load a weight file into the package's own network."""
    with torch.device("meta"):
        network = reference_module("SyncNetModel").S()
    network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True), assign=True)
    return network.eval()


def random_syncnet(path):
    """Save seeded weights as in 2018: in the old format, from a GPU, and without BatchNorm's counters."""
    with torch.device("meta"):
        placeholders = reference_module("SyncNetModel").S().state_dict()
    generator = torch.Generator().manual_seed(0)
    tensors = {}
    for name, placeholder in placeholders.items():
        if name.endswith("num_batches_tracked"):
            continue
        noise = torch.rand(placeholder.shape, generator=generator) - 0.5
        if placeholder.ndim > 1:
            # Filters that sum to zero pass on what varies, so the input still shows in the last layer.
            noise -= noise.mean(dim=tuple(range(1, placeholder.ndim)), keepdim=True)
            tensors[name] = noise * (24 / placeholder[0].numel()) ** 0.5
        else:
            tensors[name] = noise + 1 if name.endswith(("weight", "running_var")) else noise / 4
    tensors["netcnnlip.1.running_var"] *= 50**2  # the spreads of pixels and of cepstra
    tensors["netcnnaud.1.running_var"] *= 10**2
    # As in a trained network, a face is then nearer to any audio than to the zeros past the ends.
    for name in ("netfclip.3.bias", "netfcaud.3.bias"):
        tensors[name] += 2
    path.parent.mkdir(parents=True, exist_ok=True)
    with patch("torch.serialization.location_tag", return_value="cuda:0"):
        torch.save(tensors, path, _use_new_zipfile_serialization=False)
    return path
