"""Training ObamaNet's LSTM and U-Net on one speaker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lipsync_models.discriminator import fine_detail
from lipsync_models.layers import lower_half, to_faces
from lipsync_models.losses import reconstruction_loss
from lipsync_models.mouth_basis import MouthBasis
from lipsync_models.obamanet import STEP_RATE, ObamaNet, ObamaNetConfig, Shaper
from lipsync_models.obamanet_step import ObamaNetBatch, obamanet_step
from lipsync_models.steps import Learner
from lipsync_models.timing import FPS
from lipsync_models.weights import Network
from pipelines.dataset.clips import Clip
from pipelines.dataset.stream import ClipPool
from pipelines.faces.keypoints import opening, sketched
from pipelines.media.timing import interpolate_rows
from pipelines.training.models.obamanet import samples as samples
from pipelines.training.task import Optimisation, Validation

_VALIDATION_FRAMES = 4
_PICTURED_CLIPS = 10


@dataclass(frozen=True)
class ObamaNetRecipe:
    network: ObamaNetConfig
    optimisation: Optimisation
    batch_size: int
    """Pictures. As many windows of sound come with them."""
    steps: int
    mouth_emphasis: float = 1.0

    def task(self, basis: MouthBasis) -> "ObamaNetTask":
        return ObamaNetTask(self, basis)


class ObamaNetTask:
    def __init__(self, recipe: ObamaNetRecipe, basis: MouthBasis) -> None:
        self._recipe = recipe
        self._model = ObamaNet(recipe.network)
        self._model.set_basis(basis)
        self.networks: Mapping[str, Network] = {"obamanet": self._model}
        self.optimisation: Mapping[str, Optimisation] = {"obamanet": recipe.optimisation}
        self.columns: Sequence[str] = ("crops", "audio", "landmarks")
        self.frames_per_sample = 2

    @cached_property
    def _basis(self) -> MouthBasis:
        """Not before it is needed: `--init` and a checkpoint bring their own."""
        return self._model.basis()

    def to(self, device: torch.device) -> None:
        self._model.to(device)

    def sample(self, pool: ClipPool, count: int, rng: np.random.Generator) -> ObamaNetBatch:
        config, basis = self._recipe.network, self._basis
        rows = [
            (*samples.heard(clip, basis, config.delay_steps, rng), *samples.seen(clip, basis, config, rng))
            for clip in pool.draw(count, rng)
        ]
        return ObamaNetBatch(*(torch.from_numpy(np.stack(column)) for column in zip(*rows, strict=True)))

    def step(
        self, learners: Mapping[str, Learner], batch: ObamaNetBatch, progress: float
    ) -> dict[str, Tensor]:
        return obamanet_step(learners["obamanet"], batch, self._recipe.mouth_emphasis)

    def validate(self, clips: Sequence[Clip], device: torch.device) -> Validation:
        """The picture has sketches of real mouths, what is painted from them, and the real faces."""
        config, triples = self._recipe.network, []
        for clip in clips:
            frames = np.linspace(0, len(clip) - 1, _VALIDATION_FRAMES + 2)[1:-1].astype(int)
            drawn = [
                sketched(clip.crops[at], samples.outline_of(clip, at, self._basis), config) for at in frames
            ]
            sketches, faces = (
                to_faces(torch.from_numpy(x).to(device)) for x in (np.stack(drawn), clip.crops[frames])
            )
            triples.append((sketches, self._model.painter(sketches), faces))
        sketches, painted, faces = (torch.cat(each) for each in zip(*triples, strict=True))
        detail, real_detail = (fine_detail(lower_half(x)).abs().mean() for x in (painted, faces))
        metrics = {
            **shape_metrics(self._model.shaper, self._basis, clips),
            "l1": float(reconstruction_loss(painted, faces, self._recipe.mouth_emphasis, 0)),
            "detail": float(detail / real_detail.clamp(min=1e-6)),
        }
        columns = torch.cat([sketches, painted, faces], dim=2)[1::_VALIDATION_FRAMES][:_PICTURED_CLIPS]
        picture = (torch.cat(list(columns), dim=2) * 255).byte().permute(1, 2, 0).cpu().numpy()
        return Validation(metrics, metrics["shape_error"] + 10 * metrics["l1"], picture)


def shape_metrics(shaper: Shaper, basis: MouthBasis, clips: Sequence[Clip]) -> dict[str, float]:
    """Whole clips, heard as a dub hears them. `variance_held` is the share that the coefficients keep."""
    predicted = []
    for clip in clips:
        steps = shaper.follow(torch.from_numpy(clip.levelled_mel).to(shaper.exit.weight.device))
        predicted.append(interpolate_rows(steps.cpu().numpy(), np.arange(len(clip)) * STEP_RATE / FPS))
    points, guess = np.concatenate([clip.keypoints.points for clip in clips]), np.concatenate(predicted)
    real, anchors = basis.reduce(points)
    lost, shapes = points - basis.restore(real, anchors), points - points.mean(axis=1, keepdims=True)
    correlation = np.corrcoef(opening(points), opening(basis.restore(guess, anchors)))[0, 1]
    return {
        "shape_error": float(((guess - real) ** 2).sum(axis=1).mean()),
        "opening_correlation": float(np.nan_to_num(correlation)),
        "variance_held": float(1 - (lost**2).mean(axis=0).sum() / max(shapes.var(axis=0).sum(), 1e-12)),
    }


def fit_basis(clips: Sequence[Clip], config: ObamaNetConfig) -> MouthBasis:
    return MouthBasis.fit(np.concatenate([clip.keypoints.points for clip in clips]), config.components)
