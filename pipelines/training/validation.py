"""The first worker's other job: judging a checkpoint on held-out clips, and turning it into files."""

import math
import time
from copy import deepcopy
from dataclasses import replace

import cv2
import torch

from lipsync_models import weights
from pipelines.dataset.clips import Clip, held_out_clips
from pipelines.dataset.store import Dataset
from pipelines.errors import LipsyncError
from pipelines.training.checkpoint import Checkpoint, TrainState, Validated
from pipelines.training.plan import TrainingPlan
from pipelines.training.report import Saved, StepReport
from pipelines.training.task import Task

DIVERGED = "try a lower --learning-rate, in a new --out"

_VALIDATIONS = 6  # in a short run; a long one also validates every `_MOST_STEPS_UNVALIDATED`
_FEWEST_STEPS_UNVALIDATED, _MOST_STEPS_UNVALIDATED = 20, 5_000
_HELD_OUT_CLIPS, _HELD_OUT_FRAMES = 64, 100


def validation_clips(dataset: Dataset, split: str) -> list[Clip]:
    return held_out_clips(dataset, split, _HELD_OUT_CLIPS, _HELD_OUT_FRAMES)


class Validator:
    def __init__(self, plan: TrainingPlan, task: Task, device: torch.device) -> None:
        """Make it before the learners: it needs plain networks, and ZeRO shares theirs out."""
        self._plan, self._task, self._device = plan, deepcopy(task), device
        for network in self._task.networks.values():
            network.eval()
        self._clips = {split: validation_clips(plan.dataset, split) for split in ("val", "test")}
        self._latest, self._best = plan.start.standing.latest, plan.start.standing.best
        self._initial = plan.start.standing.initial
        self.closing_seconds = 0.0
        """How long the end will take, which validates on both splits."""

    def is_due(self, step: int, progress: float) -> bool:
        since = step - self._latest.step
        due = since >= _MOST_STEPS_UNVALIDATED or progress - self._latest.progress >= 1 / _VALIDATIONS
        near_the_end = progress >= 0.95 and since < _MOST_STEPS_UNVALIDATED
        return due and since >= _FEWEST_STEPS_UNVALIDATED and not near_the_end

    def initial_report(self) -> StepReport:
        """Validate the weights that a new run starts from."""
        initial, _ = self._validate(TrainState())
        if not _broken_figures(initial):  # otherwise the first step fails, and names the cause
            self._initial = initial
        return StepReport(0, 0.0, self._initial.metrics)

    def report(self, checkpoint: Checkpoint, validating: bool) -> StepReport:
        standing, metrics, picture = checkpoint.standing, {}, None
        for kind, network in self._task.networks.items():
            network.load_state_dict(checkpoint.weights[kind])
            if not all(tensor.isfinite().all() for tensor in checkpoint.weights[kind].values()):
                raise LipsyncError(
                    f"training stopped at step {standing.step}: its weights are not finite; {DIVERGED}"
                )
        if validating:
            self._latest, picture = self._validate(standing)
            if broken := _broken_figures(self._latest):
                raise LipsyncError(
                    f"training stopped at step {standing.step}: its {broken[0]} is not finite; {DIVERGED}"
                )
            metrics = self._latest.metrics
            if not self._best.step or self._latest.shortfall < self._best.shortfall:
                self._best = self._latest
        standing = replace(standing, latest=self._latest, best=self._best, initial=self._initial)
        files = {
            kind: weights.serialise(network, **self._plan.provenance, steps=str(standing.step))
            for kind, network in self._task.networks.items()
        }
        saved = Saved(standing, replace(checkpoint, standing=standing).serialise(), files, picture)
        return StepReport(standing.step, standing.progress, metrics, saved)

    @torch.no_grad()
    def _validate(self, standing: TrainState) -> tuple[Validated, bytes]:
        started = time.time()
        splits = ["val", "test"] if standing.progress == 1 and self._clips["test"] else ["val"]
        results = {split: self._task.validate(self._clips[split], self._device) for split in splits}
        frames = {split: sum(map(len, clips)) for split, clips in self._clips.items()}
        self.closing_seconds = (time.time() - started) * sum(frames.values()) / frames["val"]
        metrics = {
            f"{split}_{name}": value for split in splits for name, value in results[split].metrics.items()
        }
        _, png = cv2.imencode(".png", cv2.cvtColor(results["val"].frame, cv2.COLOR_RGB2BGR))
        return Validated(standing.step, standing.progress, results["val"].shortfall, metrics), png.tobytes()


def _broken_figures(validated: Validated) -> list[str]:
    return [name for name, value in validated.metrics.items() if not math.isfinite(value)]
