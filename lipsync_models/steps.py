"""One step of training for each model. These need torch and nothing else."""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from lipsync_models import losses
from lipsync_models.expert import Expert, every_pair
from lipsync_models.layers import lower_half, to_faces
from lipsync_models.losses import GeneratorLoss

OFF_SYNC_FRAMES = 3
"""How far apart picture and sound must be to count as off sync."""


class Learner(Protocol):
    """A network together with whatever updates it."""

    network: Any

    def __call__(self, *inputs: Tensor) -> Any: ...

    def descend(self, loss: Tensor) -> None: ...


class ExpertBatch(NamedTuple):
    mouths: Tensor
    """(windows, frames, size / 2, size, 3) bytes: the lower halves of crops."""
    mels: Tensor
    clips: Tensor
    """A number that windows of one clip share."""
    first_frames: Tensor

    def off_sync(self) -> Tensor:
        apart = (self.first_frames[:, None] - self.first_frames).abs() >= OFF_SYNC_FRAMES
        return apart & (self.clips[:, None] == self.clips)


class GeneratorBatch(NamedTuple):
    """Pictures are (samples, frames, size, size, 3) bytes. A sample opens with consecutive frames."""

    targets: Tensor
    poses: Tensor
    """The targets as the generator is shown them."""
    references: Tensor
    mels: Tensor
    """(samples, frames, 80, 16), for the generator."""
    window_mels: Tensor
    """(samples, windows, 80, 16), for each window of the expert that fits in the consecutive frames."""
    off_sync_mels: Tensor
    """The same from elsewhere in the clip."""

    def generator_inputs(self) -> tuple[Tensor, Tensor, Tensor]:
        return (
            to_faces(self.poses.flatten(0, 1)),
            to_faces(self.references.flatten(0, 1)),
            self.mels.flatten(0, 1),
        )

    def windows(self, faces: Tensor, length: int) -> Tensor:
        """From a face for each frame, the faces that go with each of `window_mels`."""
        frames = torch.arange(self.window_mels.shape[1])[:, None] + torch.arange(length)
        return faces.unflatten(0, self.targets.shape[:2])[:, frames].flatten(0, 1)


def expert_step(expert: Learner, batch: ExpertBatch) -> dict[str, Tensor]:
    terms = expert_terms(every_pair(*expert(to_faces(batch.mouths), batch.mels)), batch)
    expert.descend(terms["loss"])
    return terms


def expert_terms(probabilities: Tensor, batch: ExpertBatch) -> dict[str, Tensor]:
    off_sync = batch.off_sync()
    return {
        "loss": losses.expert_loss(probabilities, off_sync),
        "accuracy": losses.off_sync_accuracy(probabilities, off_sync),
    }


def generator_step(
    generator: Learner,
    discriminator: Learner | None,
    expert: Expert | None,
    batch: GeneratorBatch,
    objective: GeneratorLoss,
    progress: float,
    tuned: Learner | None = None,
) -> dict[str, Tensor]:
    """`tuned` is the expert's learner, if it is to learn as well."""
    weights = objective.weights(progress)
    real = to_faces(batch.targets.flatten(0, 1))
    drawn = generator(*batch.generator_inputs())
    terms = {
        "l1": losses.reconstruction_loss(
            drawn, real, objective.mouth_emphasis, generator.network.config.drawn_from
        )
    }
    judged = losses.held_by_l1(drawn, objective.mouth_emphasis)
    if expert and weights["sync"]:
        # Eval mode too: in train mode its BatchNorm statistics would follow the drawn faces.
        expert.requires_grad_(False).eval()
        terms["sync"] = sync_term(expert, judged, real, batch, objective.hinged_sync)
        expert.requires_grad_(tuned is not None)
    if discriminator and weights["adversarial"]:
        # The bare network, frozen: through its learner, this loss would reach its weights.
        discriminator.network.requires_grad_(False)
        terms["adversarial"] = losses.adversarial_loss(discriminator.network(judged))
        discriminator.network.requires_grad_(True)
    terms["loss"] = torch.stack([weights[name] * term for name, term in terms.items()]).sum()
    generator.descend(terms["loss"])
    if discriminator and weights["adversarial"]:
        verdicts = discriminator(torch.cat([real, drawn.detach()]))
        terms["discriminator"] = losses.discriminator_loss(*verdicts.chunk(2))
        terms["verdict_spread"] = verdicts.detach().float().std(dim=0).mean()
        discriminator.descend(terms["discriminator"])
    if tuned and weights["sync"]:
        terms["tuning"] = _tuning_term(tuned, drawn.detach(), real, batch)
        tuned.descend(terms["tuning"])
    return terms


def sync_term(expert: Expert, drawn: Tensor, real: Tensor, batch: GeneratorBatch, hinged: bool) -> Tensor:
    drawn, real = (batch.windows(faces, expert.config.window) for faces in (drawn, real))
    return losses.sync_loss(expert, drawn, real, batch.window_mels.flatten(0, 1), hinged)


def _tuning_term(expert: Learner, drawn: Tensor, real: Tensor, batch: GeneratorBatch) -> Tensor:
    mouths = [lower_half(batch.windows(faces, expert.network.config.window)) for faces in (real, drawn)]
    mels = torch.cat([batch.window_mels, batch.off_sync_mels]).flatten(0, 1)
    of_real, of_drawn = every_pair(*expert(torch.cat(mouths), mels)).chunk(2)
    return losses.tuning_loss(of_real.diagonal(), of_real.diagonal(len(of_real)), of_drawn.diagonal())
