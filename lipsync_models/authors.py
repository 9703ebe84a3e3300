"""The checkpoints of Wav2Lip's authors, as the networks of the `paper` preset."""

import re
from dataclasses import replace

import torch
from torch import Tensor

from lipsync_models import architectures
from lipsync_models.crops import BOX
from lipsync_models.discriminator import Discriminator
from lipsync_models.expert import Expert
from lipsync_models.generator import Generator
from lipsync_models.torch_files import BadWeights

MARK = "authors:wav2lip"
"""In the lineage of each, and so of all that learns from one: their generator was taught by their expert."""
LICENCE = "the Wav2Lip authors' weights, and models trained from them, are for non-commercial use only"

AS_RUN = {"audio_offset": 0.0, "chin_pixels": 10}
"""Where the authors dub otherwise than they train."""

_THEIR_NAMES = {
    r"^face_encoder(?=\.\d+\.\d)": "face_encoder_blocks",
    r"^decoder": "face_decoder_blocks",
    r"^head": "output_block",
    r"^to_colour": "output_block.1",
    r"\.conv\.": ".conv_block.0.",
    r"\.norm\.": ".conv_block.1.",
    r"^verdict": "binary_pred.0",
    # A discriminator has one layer in its first stage, and two in each of the others.
    **{
        rf"^layers\.{n}\.": f"face_encoder_blocks.{(n + 1) // 2}.{(n + 1) % 2 if n else 0}.conv_block.0."
        for n in range(len(architectures.paper().discriminator.layers))
    },
}
_COLOUR_AXES = {
    "face_encoder.0.0.conv.weight": 1,
    "face_encoder.0.conv.weight": 1,
    "layers.0.weight": 1,
    "to_colour.weight": 0,
    "to_colour.bias": 0,
}


def network_in(theirs: dict[str, Tensor]) -> Generator | Expert | Discriminator:
    """It takes and gives RGB, as every network here does; theirs were trained on BGR."""
    network, ours = _blank_for(theirs), {}
    blanks = network.state_dict()
    for name, blank in blanks.items():
        if name.endswith("num_batches_tracked"):  # unused, and some converters drop it
            ours[name] = torch.tensor(0)
        elif (found := theirs.get(_their_name(name))) is None or found.shape != blank.shape:
            raise _variant(f"{_their_name(name)} is missing or of another size")
        else:
            ours[name] = found.to(torch.float32, copy=True)
    if extra := theirs.keys() - set(map(_their_name, blanks)):
        raise _variant(f"it also has {min(extra)}")
    for name in _COLOUR_AXES.keys() & ours.keys():
        axis = _COLOUR_AXES[name]
        ours[name] = ours[name].unflatten(axis, (-1, 3)).flip(axis + 1).flatten(axis, axis + 1)
    network.load_state_dict(ours, assign=True)
    return network


def _blank_for(theirs: dict[str, Tensor]) -> Generator | Expert | Discriminator:
    paper, parts = architectures.paper(BOX), {name.partition(".")[0] for name in theirs}
    with torch.device("meta"):
        if "face_decoder_blocks" in parts:
            return Generator(replace(paper.generator, **AS_RUN))  # type: ignore[arg-type]
        if "binary_pred" in parts:
            return Discriminator(paper.discriminator)
        if {"face_encoder", "audio_encoder"} <= parts and any(".conv_block." in name for name in theirs):
            return Expert(paper.expert)
    raise BadWeights("it was not written by lipsync, and is not Wav2Lip's generator, expert or discriminator")


def _their_name(name: str) -> str:
    for ours, theirs in _THEIR_NAMES.items():
        name = re.sub(ours, theirs, name)
    return name


def _variant(difference: str) -> BadWeights:
    return BadWeights(f"it holds a variant of Wav2Lip, and only the original 96 px layers load: {difference}")
