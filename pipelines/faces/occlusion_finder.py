"""Running the occlusion model on a tracked face."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from lipsync_models.inference import fastest_type, folded
from lipsync_models.layers import to_faces
from lipsync_models.occlusion import OcclusionNet
from pipelines.faces.alignment import crop_transforms
from pipelines.faces.occlusion import Occlusion
from pipelines.faces.tracking import LandmarkSequence
from pipelines.media.frame import Frame
from pipelines.model_store.references import BUILT_IN_OCCLUSION, load_model
from pipelines.utils import affine

FindOcclusions = Callable[[Sequence[Frame], Sequence[int]], list[Occlusion | None]]
"""Takes pictures and their positions among a face's sightings."""


class OcclusionFinder:
    """It runs on the CPU, because the network is too small for a GPU to matter."""

    def __init__(self) -> None:
        network = load_model(BUILT_IN_OCCLUSION, OcclusionNet).network
        self._type = fastest_type(torch.device("cpu"))
        self._network, self._config = folded(network).to(self._type), network.config

    def for_face(self, face: LandmarkSequence) -> FindOcclusions:
        if not len(face.landmarks):  # the user has drawn a box, and the face may lie anywhere in it
            return lambda pictures, _: [None] * len(pictures)
        return partial(self._find, face.landmarks, crop_transforms(face, self._config.crop))

    @torch.inference_mode()
    def _find(
        self,
        landmarks: np.ndarray,
        to_crops: np.ndarray,
        pictures: Sequence[Frame],
        positions: Sequence[int],
    ) -> list[Occlusion | None]:
        size, top = self._config.crop.size, self._config.top
        transforms = to_crops[list(positions)]
        crops = [each.sample(to_crop, size)[top:] for each, to_crop in zip(pictures, transforms, strict=True)]
        logits = self._network(to_faces(torch.from_numpy(np.stack(crops))).to(self._type)).float().numpy()
        return [
            Occlusion.of(each, affine.compose(affine.translation(0, -top), to_crop), landmarks[position])
            for each, to_crop, position in zip(logits, transforms, positions, strict=True)
        ]
