"""Training the sync expert."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
import torch
from torch import Tensor

from lipsync_models.audio import mel_windows
from lipsync_models.expert import Expert, ExpertConfig, every_pair
from lipsync_models.layers import to_faces
from lipsync_models.steps import OFF_SYNC_FRAMES, ExpertBatch, Learner, expert_step, expert_terms
from lipsync_models.timing import FPS
from lipsync_models.weights import Network
from pipelines.dataset.clips import Clip
from pipelines.dataset.stream import ClipPool
from pipelines.training.models.augmentation import Augmentation
from pipelines.training.task import Optimisation, Validation, mean_terms, to_device

_PICTURED_CLIPS = 6


@dataclass(frozen=True)
class ExpertRecipe:
    network: ExpertConfig
    optimisation: Optimisation
    batch_size: int
    steps: int
    windows_per_clip: int = 4
    """Windows of one clip are each other's negatives, which so cost nothing to embed."""
    augmentation: Augmentation = field(default_factory=Augmentation)

    def task(self) -> "ExpertTask":
        return ExpertTask(self)


class ExpertTask:
    def __init__(self, recipe: ExpertRecipe) -> None:
        self._recipe = recipe
        self._expert = Expert(recipe.network)
        self.networks: Mapping[str, Network] = {"expert": self._expert}
        self.optimisation: Mapping[str, Optimisation] = {"expert": recipe.optimisation}
        self.columns: Sequence[str] = ("crops", "mel")
        self.frames_per_sample = recipe.network.window

    def to(self, device: torch.device) -> None:
        self._expert.to(device)

    def sample(self, pool: ClipPool, count: int, rng: np.random.Generator) -> ExpertBatch:
        recipe, window = self._recipe, self._recipe.network.window
        groups = np.array_split(np.arange(count), max(1, count // recipe.windows_per_clip))
        clips = pool.draw(len(groups), rng)
        parts = []
        for number, (clip, group) in enumerate(zip(clips, groups, strict=True)):
            starts = np.arange(len(clip) - window + 1)
            firsts = rng.choice(starts, len(group))
            firsts[1] = rng.choice(starts[abs(starts - firsts[0]) >= OFF_SYNC_FRAMES])
            # One for the whole group, or the changes would tell its windows apart.
            variation = recipe.augmentation.draw(rng)
            frames, mels = self._windows(clip, firsts)
            mouths = variation.frames(clip.crops, frames, recipe.network.crop.size // 2)
            parts.append((mouths, variation.sounds(mels), np.full(len(group), number), firsts))
        return ExpertBatch(*(torch.from_numpy(np.concatenate(column)) for column in zip(*parts, strict=True)))

    def step(self, learners: Mapping[str, Learner], batch: ExpertBatch, progress: float) -> dict[str, Tensor]:
        return expert_step(learners["expert"], batch)

    def validate(self, clips: Sequence[Clip], device: torch.device) -> Validation:
        """Every window of a clip against every sound of it. In sync, the picture is a diagonal."""
        terms, counts, tiles = [], [], []
        for clip in clips:
            firsts = np.arange(len(clip) - self._recipe.network.window + 1)
            frames, mels = self._windows(clip, firsts)
            columns = (clip.crops[frames, clip.crops.shape[1] // 2 :], mels, np.zeros_like(firsts), firsts)
            batch = to_device(ExpertBatch(*map(torch.from_numpy, columns)), device)
            probabilities = every_pair(*self._expert(to_faces(batch.mouths), batch.mels))
            terms.append(expert_terms(probabilities, batch))
            counts.append(len(firsts))
            tiles.append(_tile(clip, probabilities.cpu().numpy()))
        metrics = mean_terms(terms, counts)
        return Validation(metrics, metrics["loss"], np.hstack(tiles[:_PICTURED_CLIPS]))

    def _windows(self, clip: Clip, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        config = self._recipe.network
        frames = firsts[:, None] + np.arange(config.window)
        return frames, mel_windows(clip.mel, firsts / FPS + config.audio_offset)


def _tile(clip: Clip, probabilities: np.ndarray, side: int = 192) -> np.ndarray:
    grey = cv2.resize(
        cv2.convertScaleAbs(probabilities, alpha=255), (side, side), interpolation=cv2.INTER_NEAREST
    )
    return np.vstack([cv2.resize(clip.crops[0], (side, side)), cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)])
