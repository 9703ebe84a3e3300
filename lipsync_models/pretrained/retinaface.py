"""The RetinaFace detector of `retinaface-pytorch`, run on a batch of images. It needs the retinaface extra.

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

# These are the values that the package's weights were trained with, and that its predictor uses.
_RGB_MEAN = [0.485, 0.456, 0.406]
_RGB_STD = [0.229, 0.224, 0.225]
_ANCHOR_SIDES = [[16, 32], [64, 128], [256, 512]]
_STRIDES = [8, 16, 32]
_VARIANCES = [0.1, 0.2]
_NMS_IOU = 0.4

_MIN_SCORE = 0.5  # the predictor's is 0.7, but here the face mesh confirms each detection


class RetinaFaceOutput(NamedTuple):
    """The faces in one image, highest score first, in pixels from its top left corner."""

    scores: Tensor
    boxes: Tensor
    """(faces, 2, 2): the top left corner, and the bottom right."""
    points: Tensor
    """(faces, 5, 2): the eyes, the nose and the corners of the mouth. Each pair begins on the left."""


def build_retinaface(weights: Mapping[str, Tensor]) -> nn.Module:
    """Build the ResNet-50 RetinaFace in eval mode. Raises `RuntimeError` for another network's weights."""
    # The package says "no ImageNet weights" in a way that torchvision has deprecated.
    with warnings.catch_warnings(action="ignore", category=UserWarning), torch.device("meta"):
        layers = {"layer2": 1, "layer3": 2, "layer4": 3}
        network = RetinaFace(
            "Resnet50", pretrained=False, return_layers=layers, in_channels=256, out_channels=256
        )
    network.load_state_dict(weights, assign=True)
    return network.eval()


@torch.inference_mode()
def find_faces(network: nn.Module, images: Tensor) -> list[RetinaFaceOutput]:
    """Detect faces in (images, height, width, 3) uint8 RGB, on the network's device and at its precision."""
    parameter = next(network.parameters())
    batch = normalize(images.to(parameter.device).permute(0, 3, 1, 2) / 255, _RGB_MEAN, _RGB_STD)
    # The levels of the pyramid line up only if the coarsest stride divides both sides.
    batch = nn.functional.pad(batch, (0, -batch.shape[3] % _STRIDES[-1], 0, -batch.shape[2] % _STRIDES[-1]))
    outputs = network(batch.to(parameter.dtype, memory_format=torch.channels_last))
    height, width = batch.shape[2:]
    anchors = _anchors(height, width, parameter.device)
    size = torch.tensor([width, height], device=parameter.device)
    return [_decode_image(image_outputs, anchors, size) for image_outputs in zip(*outputs, strict=True)]


@lru_cache(maxsize=8)
def _anchors(height: int, width: int, device: torch.device) -> Tensor:
    return priorbox(_ANCHOR_SIDES, _STRIDES, clip=False, image_size=(height, width)).to(device)


def _decode_image(outputs: tuple[Tensor, ...], anchors: Tensor, size: Tensor) -> RetinaFaceOutput:
    boxes, logits, points = (output.float() for output in outputs)
    scores = logits.softmax(dim=1)[:, 1]
    (candidates,) = torch.where(scores > _MIN_SCORE)
    boxes = decode(boxes[candidates], anchors[candidates], _VARIANCES).view(-1, 2, 2) * size
    points = decode_landm(points[candidates], anchors[candidates], _VARIANCES).view(-1, 5, 2) * size
    kept = nms(boxes.flatten(1), scores[candidates], _NMS_IOU)
    return RetinaFaceOutput(scores[candidates][kept].cpu(), boxes[kept].cpu(), points[kept].cpu())
