"""Checkpoints laid out as the Wav2Lip authors' are, and filled with numbers that follow from each name."""

import json
import warnings
import zlib
from functools import cache

import numpy as np
import torch


@cache
def seeded_state(facts, kind):
    """Return a state dict of this kind of network.

    `facts` is the folder that lists the tensors' names and shapes, and holds the original code's outputs.
    """
    filled = {}
    for name, shape in json.loads((facts / "tensors.json").read_text())[kind].items():
        values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
        if len(shape) == 4:
            values *= np.sqrt((6 if kind == "discriminator" else 3) / np.prod(shape[1:]))
        elif name.endswith(("weight", "running_var")):
            values = 1 + 0.2 * values
        else:
            values = 0.1 * values
        filled[name] = torch.tensor(values, dtype=torch.float32) if shape else torch.tensor(0)
    return filled


def save_checkpoint(state, path):
    """Save as they did in 2020: from several GPUs, with the optimiser, and in the format from before zips."""
    optimiser = {
        "state": {7: {"step": 3, "exp_avg": torch.zeros(3)}},
        "param_groups": [{"betas": (0.5, 0.999)}],
    }
    state = {f"module.{name}": tensor for name, tensor in state.items()}
    content = {"state_dict": state, "optimizer": optimiser, "global_step": 3, "global_epoch": 1}
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


class EmptyModule(torch.nn.Module):
    """A module that only holds tensors and other modules."""

    def forward(self, x):
        return x


def save_script(state, path, root=None):
    """Save a state dict as a TorchScript archive."""
    root = root or EmptyModule()
    for name, tensor in state.items():
        *parents, leaf = name.split(".")
        module = root
        for parent in parents:
            if not hasattr(module, parent):
                module.add_module(parent, EmptyModule())
            module = getattr(module, parent)
        if leaf in ("weight", "bias"):
            module.register_parameter(leaf, torch.nn.Parameter(tensor))
        else:
            module.register_buffer(leaf, tensor)
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(root).save(str(path))
    return path


def reference_copier_state(state):
    """Return a generator's state that ignores the audio, and copies only the reference's blue channel."""
    state = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
    for name in state:
        if name.endswith(("conv_block.1.weight", "running_var")):
            state[name] += 1
    state["face_encoder_blocks.0.0.conv_block.0.weight"][0, 3, 3, 3] = 1
    state["output_block.0.conv_block.0.weight"][0, 64, 1, 1] = 1
    state["output_block.1.weight"][0, 0] = 4.4  # the sigmoid then hardly bends the middle tones
    state["output_block.1.bias"][:] = torch.tensor([-2.2, -9, -9])
    return state
