"""Running the shipped occlusion model on a tracked face."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from lipsync_models.inference import fastest_dtype, fold_batch_norms
from lipsync_models.layers import to_faces
from lipsync_models.occlusion import OcclusionNet
from pipelines.faces.alignment import crop_transforms
from pipelines.faces.occlusion import Occlusion
from pipelines.faces.tracking import LandmarkSequence
from pipelines.media.frame import Frame
from pipelines.model_store.references import BUILT_IN_OCCLUSION, load_model
from pipelines.utils import affine

FindOcclusions = Callable[[Sequence[Frame], Sequence[int]], list[Occlusion | None]]
"""Takes frames and their positions in a face's landmark sequence, and returns what hides the face in each."""


class OcclusionFinder:
    """The occlusion model. It runs on the CPU, because the network is too small for a GPU to matter."""

    def __init__(self) -> None:
        network = load_model(BUILT_IN_OCCLUSION, OcclusionNet).network
        self._dtype = fastest_dtype(torch.device("cpu"))
        self._network = fold_batch_norms(network).to(self._dtype)
        self._config = network.config

    def for_face(self, face: LandmarkSequence) -> FindOcclusions:
        """Return a function that finds the occlusions of this face, a batch of frames at a time."""
        if not len(face.landmarks):  # the user gave a fixed box, and the face may lie anywhere in it
            return lambda frames, _: [None] * len(frames)
        return partial(self._find, face.landmarks, crop_transforms(face, self._config.crop))

    @torch.inference_mode()
    def _find(
        self, landmarks: np.ndarray, to_crops: np.ndarray, frames: Sequence[Frame], positions: Sequence[int]
    ) -> list[Occlusion | None]:
        size, top = self._config.crop.size, self._config.top
        crops = [frame.sample(to_crops[i], size)[top:] for frame, i in zip(frames, positions, strict=True)]
        batch = self._network(to_faces(torch.from_numpy(np.stack(crops))).to(self._dtype)).float().numpy()
        return [
            Occlusion.from_logits(
                logits, affine.compose(affine.translation(0, -top), to_crops[i]), landmarks[i]
            )
            for logits, i in zip(batch, positions, strict=True)
        ]
