"""RetinaFace as a `Detector`: from pictures to the regions in which the mesh finds a face."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipelines.errors import LipsyncError, one_line
from pipelines.faces.boxes import FOREHEAD
from pipelines.faces.networks import MARGIN, Region
from pipelines.faces.retinaface_file import WeightFile, load_weight_file
from pipelines.media.frame import Frame
from pipelines.utils import affine
from pipelines.utils.progress import heartbeat

try:  # here, so that a worker that lacks the extra says the same when it is handed a detector
    from lipsync_models.retinaface import find_faces, network_with
except (ImportError, RuntimeError) as error:  # the latter from a torchvision built for another torch
    raise LipsyncError(
        "RetinaFace needs the retinaface extra on every machine: "
        f"run `pip install '.[retinaface]'` in a clone, as docs/retinaface.md says ({one_line(error)})"
    ) from error

# The longer side of what the network sees, at most. A face needs about 24 px of that.
_VIEW, _CLOSE_VIEW = 480, 1920
_MOST_PIXELS_AT_ONCE = _CLOSE_VIEW**2


class RetinaFace:
    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = weights

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the network, which may be on a GPU."""
        return RetinaFace, (self._weights,)

    @property
    def batch_size(self) -> int:
        """A CPU gains nothing from a batch, and would pay for the pictures after the one with a face."""
        return 16 if torch.cuda.is_available() else 1

    def detect(self, pictures: Sequence[Frame]) -> list[list[Region]]:
        found = []
        for _, alike in groupby(pictures, lambda picture: (picture.width, picture.height)):
            found += self._search(list(alike), _VIEW)
        return found

    def detect_small(self, picture: Frame) -> list[Region]:
        return self._search([picture], _CLOSE_VIEW)[0] if max(picture.width, picture.height) > _VIEW else []

    def _search(self, pictures: list[Frame], view: int) -> list[list[Region]]:
        """They are all of one size."""
        size = pictures[0].width, pictures[0].height
        scale = min(view / max(size), 1)
        width, height = (max(round(side * scale), 1) for side in size)
        to_view, at_once = affine.resizing(scale, scale), _MOST_PIXELS_AT_ONCE // (width * height)
        found = []
        for start in range(0, len(pictures), at_once):
            views = [
                picture.sample(to_view, max(width, height), sharp=False)[:height, :width]
                for picture in pictures[start : start + at_once]
            ]
            for faces in find_faces(self._network, torch.from_numpy(np.stack(views))):
                # The network counts from the corner of the first pixel, not from its centre.
                boxes, points = (each.double().numpy() / scale - 0.5 for each in (faces.boxes, faces.points))
                found.append(list(map(_region, boxes, points)))
            heartbeat()
        return found

    @cached_property
    def _network(self) -> nn.Module:
        device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
        return network_with(self._weights).to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


def load_retinaface(folder: str | None = None) -> RetinaFace:
    return _detector_in(load_weight_file(folder))


def save_retinaface(folder: str) -> None:
    _detector_in(file := load_weight_file())
    file.save(folder)


def _detector_in(file: WeightFile) -> RetinaFace:
    weights = file.tensors()
    try:
        network_with(weights)
    except RuntimeError as error:
        raise file.refusal("its tensors are not those of the ResNet-50 model") from error
    return RetinaFace(weights)


def _region(box: np.ndarray, points: np.ndarray) -> Region:
    # The eyes alone give no angle for a face that is turned aside.
    x, y = points[3:].mean(axis=0) - points[:2].mean(axis=0)
    angle = math.atan2(-x, y)
    height = float((box[1] - box[0]).max()) / (1 + FOREHEAD)  # the mesh's
    down = np.array([-math.sin(angle), math.cos(angle)])
    return Region(box.mean(axis=0) + down * height * FOREHEAD / 2, height * MARGIN, angle)
