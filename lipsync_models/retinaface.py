"""The network of `retinaface-pytorch` on a batch of images. It needs the retinaface extra.

The package's own predictor takes one image, pads it to a square, and imports albumentations, which
asks PyPI for updates. So only the network and its anchors are imported.
"""

import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import torch
from retinaface.box_utils import decode, decode_landm
from retinaface.network import RetinaFace
from retinaface.prior_box import priorbox
from torch import Tensor, nn
from torchvision.ops import nms
from torchvision.transforms.functional import normalize

# As the package's weights were trained, and as its predictor judges.
_MEAN, _DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_ANCHOR_SIDES, _STRIDES, _VARIANCES = [[16, 32], [64, 128], [256, 512]], [8, 16, 32], [0.1, 0.2]
_MOST_OVERLAP = 0.4
_LEAST_SCORE = 0.5  # the predictor's is 0.7, but here the mesh has the last word


class Faces(NamedTuple):
    """Those of one image, surest first, in pixels from its top left corner."""

    scores: Tensor
    boxes: Tensor
    """(faces, 2, 2): the top left corner, and the bottom right."""
    points: Tensor
    """(faces, 5, 2): the eyes, the nose and the corners of the mouth. Each pair begins on the left."""


def network_with(weights: Mapping[str, Tensor]) -> nn.Module:
    """Raises `RuntimeError` if they are another network's."""
    # The package says "no ImageNet weights" in a way that torchvision has deprecated.
    with warnings.catch_warnings(action="ignore", category=UserWarning), torch.device("meta"):
        layers = {"layer2": 1, "layer3": 2, "layer4": 3}
        network = RetinaFace(
            "Resnet50", pretrained=False, return_layers=layers, in_channels=256, out_channels=256
        )
    network.load_state_dict(weights, assign=True)
    return network.eval()


@torch.inference_mode()
def find_faces(network: nn.Module, images: Tensor) -> list[Faces]:
    """In (images, height, width, 3) RGB bytes, on the network's device and at its precision."""
    like = next(network.parameters())
    batch = normalize(images.to(like.device).permute(0, 3, 1, 2) / 255, _MEAN, _DEVIATION)
    # The levels of the pyramid line up only if the coarsest stride divides both sides.
    right, below = (-side % _STRIDES[-1] for side in (batch.shape[3], batch.shape[2]))
    batch = nn.functional.pad(batch, (0, right, 0, below))
    outputs = network(batch.to(like.dtype, memory_format=torch.channels_last))
    height, width = batch.shape[2:]
    anchors, size = _anchors(height, width, like.device), torch.tensor([width, height], device=like.device)
    return [_decoded(image, anchors, size) for image in zip(*outputs, strict=True)]


@lru_cache(maxsize=8)
def _anchors(height: int, width: int, device: torch.device) -> Tensor:
    return priorbox(_ANCHOR_SIDES, _STRIDES, clip=False, image_size=(height, width)).to(device)


def _decoded(outputs: tuple[Tensor, ...], anchors: Tensor, size: Tensor) -> Faces:
    boxes, logits, points = (each.float() for each in outputs)
    scores = logits.softmax(dim=1)[:, 1]
    (sure,) = torch.where(scores > _LEAST_SCORE)
    boxes = decode(boxes[sure], anchors[sure], _VARIANCES).view(-1, 2, 2) * size
    points = decode_landm(points[sure], anchors[sure], _VARIANCES).view(-1, 5, 2) * size
    kept = nms(boxes.flatten(1), scores[sure], _MOST_OVERLAP)
    return Faces(scores[sure][kept].cpu(), boxes[kept].cpu(), points[kept].cpu())
