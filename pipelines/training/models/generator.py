"""Training the generator against an expert and, with the GAN, a discriminator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from lipsync_models import audio, losses
from lipsync_models.discriminator import Discriminator, DiscriminatorConfig, fine_detail
from lipsync_models.expert import Expert
from lipsync_models.generator import Generator, GeneratorConfig
from lipsync_models.layers import lower_half
from lipsync_models.losses import GeneratorLoss
from lipsync_models.steps import GeneratorBatch, Learner, generator_step, sync_term
from lipsync_models.timing import FPS
from lipsync_models.weights import Network
from pipelines.dataset.clips import Clip
from pipelines.dataset.stream import ClipPool
from pipelines.training.models.augmentation import Augmentation, jittered
from pipelines.training.task import Optimisation, Validation, mean_terms, to_device

_CONSECUTIVE = 5  # frames in a sample, however few the expert judges together
_NEAREST_REFERENCE = 5  # frames; a nearer one would show the mouth that is asked for
_VALIDATION_WINDOWS = 3
_PICTURED_CLIPS = 10


@dataclass(frozen=True)
class GeneratorRecipe:
    network: GeneratorConfig
    discriminator: DiscriminatorConfig
    optimisation: Optimisation
    discriminator_optimisation: Optimisation
    batch_size: int
    steps: int
    loss: GeneratorLoss = field(default_factory=GeneratorLoss)
    hear_like_expert: bool = False
    """Start the audio encoder from the expert's, which has already learned what moves lips."""
    lone_frames: int = 0
    """Frames of other clips that go with each window, to vary a small batch."""
    shut_references: float = 0.0
    """The share of references with the mouth shut, as it is in dubbing."""
    jitter_pixels: float = 0.0
    """How far the pose is moved at random: its exact place tells how far the jaw has dropped."""
    augmentation: Augmentation = field(default_factory=Augmentation)
    silenced_rests: float = 0.0
    """The share of pauses heard as digital silence, which dub tracks hold and recordings do not."""
    expert_optimisation: Optimisation | None = None
    """With it, the expert is not frozen: it learns to call drawn faces off sync."""

    def task(self, expert: Expert | None) -> "GeneratorTask":
        return GeneratorTask(self, expert)


class GeneratorTask:
    def __init__(self, recipe: GeneratorRecipe, expert: Expert | None) -> None:
        self._recipe, self._generator = recipe, Generator(recipe.network)
        self._expert = expert.eval() if expert else None
        if expert and recipe.hear_like_expert:
            _copy_leading_layers(expert.audio_encoder, self._generator.audio_encoder)
        networks: dict[str, Network] = {"generator": self._generator}
        optimisation = {"generator": recipe.optimisation, "discriminator": recipe.discriminator_optimisation}
        if recipe.loss.adversarial:
            networks["discriminator"] = Discriminator(recipe.discriminator)
        if expert and recipe.expert_optimisation:
            networks["expert"] = self._expert = Expert(expert.config).eval()
            self._expert.load_state_dict(expert.state_dict())
            optimisation["expert"] = recipe.expert_optimisation
        self.networks: Mapping[str, Network] = networks
        self.optimisation: Mapping[str, Optimisation] = optimisation
        self.columns: Sequence[str] = ("crops", "mel", "landmarks")
        self._consecutive = max(_CONSECUTIVE, expert.config.window if expert else 0)
        self.frames_per_sample = self._consecutive + recipe.lone_frames

    def to(self, device: torch.device) -> None:
        for network in filter(None, (self._expert, *self.networks.values())):
            network.to(device)

    def sample(self, pool: ClipPool, count: int, rng: np.random.Generator) -> GeneratorBatch:
        length, lone = self._consecutive, self._recipe.lone_frames
        samples = []
        for clip in pool.draw(count, rng):
            first = int(rng.integers(len(clip) - length + 1))
            parts = [self._varied(clip, first + np.arange(length), rng)]
            parts += [
                self._varied(other, rng.integers(len(other), size=1), rng) for other in pool.draw(lone, rng)
            ]
            samples.append((*map(np.concatenate, zip(*parts, strict=True)), *self._window_mels(clip, first)))
        return _batch(samples)

    def step(
        self, learners: Mapping[str, Learner], batch: GeneratorBatch, progress: float
    ) -> dict[str, Tensor]:
        generator, discriminator = learners["generator"], learners.get("discriminator")
        loss, tuned = self._recipe.loss, learners.get("expert")
        terms = generator_step(generator, discriminator, self._expert, batch, loss, progress, tuned)
        return terms | {"sync_weight": terms["loss"].new_tensor(loss.weights(progress)["sync"])}

    def validate(self, clips: Sequence[Clip], device: torch.device) -> Validation:
        """As in dubbing: the reference is the clip's most closed mouth."""
        config, length = self._recipe.network, self._consecutive
        terms, columns = [], []
        for clip in clips:
            samples = []
            for first in np.linspace(0, len(clip) - length, _VALIDATION_WINDOWS + 2)[1:-1].astype(int):
                frames = first + np.arange(length)
                references = clip.crops[[clip.opening.argmin()] * length]
                real = clip.crops[frames]
                samples.append(
                    (real, real, references, self._mels(clip, frames), *self._window_mels(clip, first))
                )
            batch = to_device(_batch(samples), device)
            faces, references, mels = batch.generator_inputs()
            drawn = self._generator(faces, references, mels)
            drawn_detail, real_detail = (fine_detail(lower_half(x)).abs().mean() for x in (drawn, faces))
            terms.append(
                {
                    "l1": losses.reconstruction_loss(
                        drawn, faces, self._recipe.loss.mouth_emphasis, config.drawn_from
                    ),
                    **(_sync_terms(self._expert, drawn, faces, batch) if self._expert else {}),
                    "detail": drawn_detail / real_detail.clamp(min=1e-6),
                }
            )
            columns.append(torch.cat([x[len(x) // 2] for x in (references, drawn, faces)], dim=1))
        picture = (torch.cat(columns[:_PICTURED_CLIPS], dim=2) * 255).byte().permute(1, 2, 0)
        metrics = mean_terms(terms)
        return Validation(
            metrics, metrics["l1"] + self._recipe.loss.sync * metrics.get("sync", 0), picture.cpu().numpy()
        )

    def _varied(self, clip: Clip, frames: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """The targets, poses, references and mels of some frames."""
        recipe = self._recipe
        variation = recipe.augmentation.draw(rng)
        targets = variation.frames(clip.crops, frames)
        poses = jittered(targets, recipe.jitter_pixels, rng)
        references = variation.frames(clip.crops, np.array([self._reference(clip, at, rng) for at in frames]))
        mels = variation.sounds(self._mels(clip, frames))
        if recipe.silenced_rests:
            quiet = mels.max(axis=(1, 2)) < np.quantile(clip.mel.max(axis=1), 0.4)
            mels[quiet & _shut(clip)[frames] & (rng.random(len(frames)) < recipe.silenced_rests)] = (
                audio.SILENCE
            )
        return targets, poses, references, mels

    def _reference(self, clip: Clip, frame: int, rng: np.random.Generator) -> int:
        far = abs(np.arange(len(clip)) - frame) >= _NEAREST_REFERENCE
        if rng.random() < self._recipe.shut_references and (shut := far & _shut(clip)).any():
            far = shut
        return int(rng.choice(np.flatnonzero(far)))

    def _mels(self, clip: Clip, frames: np.ndarray) -> np.ndarray:
        return audio.mel_windows(clip.mel, frames / FPS + self._recipe.network.audio_offset)

    def _window_mels(self, clip: Clip, first: int) -> np.ndarray:
        """For the expert's windows from this frame on, and for those half a clip away."""
        if not self._expert:
            return np.zeros((2, 0, audio.BANDS, audio.WINDOW_COLUMNS), np.float32)
        config, starts = self._expert.config, len(clip) - self._consecutive + 1
        windows = np.arange(self._consecutive - config.window + 1)
        frames = np.array([[first], [(first + starts // 2) % starts]]) + windows
        return audio.mel_windows(clip.mel, frames / FPS + config.audio_offset)


def _sync_terms(expert: Expert, drawn: Tensor, real: Tensor, batch: GeneratorBatch) -> dict[str, Tensor]:
    mismatched = batch._replace(window_mels=batch.window_mels.roll(1, dims=0))
    return {
        "sync": sync_term(expert, drawn, real, batch, hinged=False),
        "sync_of_real": sync_term(expert, real, real, batch, hinged=False),
        "sync_of_mismatched": sync_term(expert, real, real, mismatched, hinged=False),
    }


def _copy_leading_layers(source: nn.Sequential, target: nn.Sequential) -> None:
    """For as long as the two agree in shape: an expert of another preset gives nothing."""
    for theirs, ours in zip(source, target, strict=False):
        if [p.shape for p in theirs.parameters()] != [p.shape for p in ours.parameters()]:
            return
        ours.load_state_dict(theirs.state_dict())


def _shut(clip: Clip) -> np.ndarray:
    return clip.opening <= np.sort(clip.opening)[len(clip) // 4]


def _batch(samples: Sequence[tuple[np.ndarray, ...]]) -> GeneratorBatch:
    return GeneratorBatch(*(torch.from_numpy(np.stack(column)) for column in zip(*samples, strict=True)))
