"""How far ahead ObamaNet's LSTM should hear: it is trained alone at several delays, on the same batches.

python benchmarks/delay.py DATASET [--speaker NAME] [--steps N]
"""

import argparse
from dataclasses import replace

import numpy as np
import torch

from lipsync_models.obamanet import COLUMNS_PER_STEP, STEP_RATE, WINDOW_SECONDS, Shaper
from lipsync_models.obamanet_step import shape_error
from pipelines.dataset.clips import held_out_clips
from pipelines.dataset.selection import of_speaker
from pipelines.dataset.store import Dataset
from pipelines.dataset.stream import Position, WorkerStream
from pipelines.training import presets
from pipelines.training.models.obamanet.samples import heard
from pipelines.training.models.obamanet.task import fit_basis, shape_metrics

DELAY_STEPS = (0, 2, 4, 8, 16)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--speaker")
    parser.add_argument("--steps", type=int, default=2500)
    args = parser.parse_args()
    dataset = of_speaker(Dataset.open(args.dataset), args.speaker)
    recipe, rng = presets.obamanet_recipe("small", dataset.crop), np.random.default_rng(0)
    basis = fit_basis(held_out_clips(dataset, "train", 128, 160), recipe.network)
    shapers = []
    for delay in DELAY_STEPS:
        torch.manual_seed(0)
        shapers.append(Shaper(replace(recipe.network, delay_steps=delay)))
    adam = torch.optim.Adam(torch.nn.ModuleList(shapers).parameters(), betas=recipe.optimisation.betas)
    pools = WorkerStream(dataset, columns=["audio", "landmarks"]).pools(Position(0), recipe.batch_size)
    for step in range(args.steps):
        windows = [
            heard(clip, basis, max(DELAY_STEPS), rng) for clip in next(pools)[0].draw(recipe.batch_size, rng)
        ]
        mels, shapes, known = (torch.from_numpy(np.stack(column)) for column in zip(*windows, strict=True))
        for shaper in shapers:
            columns = (WINDOW_SECONDS * STEP_RATE + shaper.delay) * COLUMNS_PER_STEP
            shape_error(shaper(mels[:, :columns]), shapes, known).backward()
        adam.param_groups[0]["lr"] = recipe.optimisation.rate(step / args.steps)
        adam.step()
        adam.zero_grad()
    clips = held_out_clips(dataset, "val", 64, 100)
    for shaper in shapers:
        with torch.no_grad():
            metrics = shape_metrics(shaper.eval(), basis, clips)
        print(
            f"{1000 * shaper.delay // STEP_RATE:3} ms:",
            *(f"{name} {value:.3f}" for name, value in metrics.items()),
        )


if __name__ == "__main__":
    main()
