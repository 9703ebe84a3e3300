"""What the occlusion model brings to the training loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lipsync_models.layers import to_faces
from lipsync_models.occlusion import OcclusionBatch, OcclusionConfig, OcclusionNet, occlusion_step
from lipsync_models.steps import Learner
from lipsync_models.weights import Network
from pipelines.dataset.clips import Clip
from pipelines.dataset.stream import ClipPool
from pipelines.training.models.occlusion.samples import occluded_face
from pipelines.training.task import Optimisation, Validation

_VALIDATION_SAMPLES, _PICTURED_SAMPLES = 256, 12


@dataclass(frozen=True)
class OcclusionRecipe:
    network: OcclusionConfig
    optimisation: Optimisation
    batch_size: int
    steps: int

    def task(self) -> "OcclusionTask":
        return OcclusionTask(self)


class OcclusionTask:
    def __init__(self, recipe: OcclusionRecipe) -> None:
        self._model = OcclusionNet(recipe.network)
        self.networks: Mapping[str, Network] = {"occlusion": self._model}
        self.optimisation: Mapping[str, Optimisation] = {"occlusion": recipe.optimisation}
        self.columns: Sequence[str] = ("crops", "landmarks")
        self.frames_per_sample = 1

    def to(self, device: torch.device) -> None:
        self._model.to(device)
        torch.set_num_threads(max(torch.get_num_threads() // 2, 1))  # samples are drawn beside the step

    def sample(self, pool: ClipPool, count: int, rng: np.random.Generator) -> OcclusionBatch:
        # A short clip of another face teaches as much as a long one.
        return self._batch(pool.draw_by_weight(count, rng, lambda _: 1), rng)

    def step(
        self, learners: Mapping[str, Learner], batch: OcclusionBatch, progress: float
    ) -> dict[str, Tensor]:
        return occlusion_step(learners["occlusion"], batch)

    def validate(self, clips: Sequence[Clip], device: torch.device) -> Validation:
        """The picture has samples above, and what the network finds in them below."""
        chosen = [clips[index % len(clips)] for index in range(_VALIDATION_SAMPLES)]
        faces, masks = self._batch(chosen, np.random.default_rng(0))
        found, hidden = self._model(to_faces(faces.to(device))).cpu() > 0, masks > 0.5
        metrics = {
            "iou": float((found & hidden).sum() / (found | hidden).sum()),
            "recall": float(found[hidden].float().mean()),
            "false_positives": float(found[~hidden].float().mean()),
        }
        columns = torch.cat([faces, (found * 255).byte()[..., None].expand_as(faces)], dim=1)
        return Validation(
            metrics, 1 - metrics["iou"], torch.cat(list(columns[:_PICTURED_SAMPLES]), dim=1).numpy()
        )

    def _batch(self, clips: Sequence[Clip], rng: np.random.Generator) -> OcclusionBatch:
        top, faces, masks = self._model.config.top, [], []
        for clip in clips:
            frame = rng.integers(len(clip))
            face, mask = occluded_face(clip.crops[frame], clip.landmarks[frame, :, :2], rng)
            faces.append(face[top:])
            masks.append(mask[top:])
        return OcclusionBatch(torch.from_numpy(np.stack(faces)), torch.from_numpy(np.stack(masks)))
