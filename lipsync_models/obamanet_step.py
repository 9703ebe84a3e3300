"""One step of training for ObamaNet. It needs torch and nothing else."""

from typing import NamedTuple

from torch import Tensor

from lipsync_models.layers import to_faces
from lipsync_models.losses import reconstruction_loss
from lipsync_models.steps import Learner


class ObamaNetBatch(NamedTuple):
    mels: Tensor
    shapes: Tensor
    """(samples, steps, components), which go with the mels."""
    known: Tensor
    """(samples, steps): whether a shape counts."""
    sketches: Tensor
    """(samples, size, size, 3) bytes: faces that are blanked, and carry the outline of their lips."""
    faces: Tensor


def obamanet_step(obamanet: Learner, batch: ObamaNetBatch, mouth_emphasis: float) -> dict[str, Tensor]:
    shapes, painted = obamanet(batch.mels, to_faces(batch.sketches))
    terms = {
        "shape_error": shape_error(shapes, batch.shapes, batch.known),
        "l1": reconstruction_loss(painted, to_faces(batch.faces), mouth_emphasis, 0),
    }
    terms["loss"] = terms["shape_error"] + terms["l1"]
    obamanet.descend(terms["loss"])
    return terms


def shape_error(predicted: Tensor, real: Tensor, known: Tensor) -> Tensor:
    return (((predicted - real) ** 2).sum(dim=2) * known).mean()
