"""One step of training for the reader. It needs torch and nothing else."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lipsync_models.reader import Reader, ReaderConfig, ReaderOutput
from lipsync_models.steps import Learner

_STEPS_AFTER_THE_END = 2  # it learns to stay silent, should the window come late
_ARRIVAL_WEIGHT = 0.02


class ReaderBatch(NamedTuple):
    texts: Tensor
    frames: Tensor
    """(lines, frames, WIDTH). A short line repeats its last frame."""
    steps: Tensor
    """The decoder steps that each line takes."""

    @classmethod
    def of(cls, config: ReaderConfig, texts: Sequence[str], frames: Sequence[Tensor]) -> "ReaderBatch":
        steps = torch.tensor([-(-len(each) // config.frames_per_step) for each in frames])
        rows = torch.arange((int(steps.max()) + _STEPS_AFTER_THE_END) * config.frames_per_step)
        return cls(
            pad_sequence([config.encode(text) for text in texts], batch_first=True),
            torch.stack([each[rows.clamp(max=len(each) - 1)] for each in frames]),
            steps,
        )


def reader_step(reader: Learner, batch: ReaderBatch) -> dict[str, Tensor]:
    terms = reader_terms(
        reader.network, reader(batch.texts, reader.network.standardised(batch.frames)), batch
    )
    reader.descend(terms["loss"])
    return terms


def reader_terms(reader: Reader, reading: ReaderOutput, batch: ReaderBatch) -> dict[str, Tensor]:
    """`arrival` is how many characters the window is from the text's end when the sound ends.

    It is all that tells the reader when to stop, and it gives the attention its first rough alignment.
    """
    real, rows = reader.standardised(batch.frames), torch.arange(batch.frames.shape[1]).to(batch.steps)
    counted = rows < (batch.steps[:, None] + _STEPS_AFTER_THE_END) * reader.config.frames_per_step
    rough, polished = (
        ((frames - real).abs().mean(dim=2) * counted).sum(dim=1).div(counted.sum(dim=1)).mean()
        for frames in (reading.rough, reading.frames)
    )
    last = reading.positions.gather(1, batch.steps[:, None] - 1)[:, 0]
    arrival = (last - (batch.texts.count_nonzero(dim=1) - 1)).abs().mean()
    return {"loss": rough + polished + _ARRIVAL_WEIGHT * arrival, "l1": polished, "arrival": arrival}
