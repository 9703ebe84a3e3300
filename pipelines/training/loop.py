"""The training loop that every worker runs, for every model."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import astuple
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist

from pipelines.dataset.stream import Position, WorkerStream, starting_positions
from pipelines.errors import LipsyncError
from pipelines.training.checkpoint import Checkpoint, TrainState
from pipelines.training.distributed.batchnorm import mean_over_workers
from pipelines.training.distributed.learner import DeepSpeedLearner
from pipelines.training.loader import batches
from pipelines.training.meter import Meter
from pipelines.training.plan import TrainingPlan
from pipelines.training.report import StepReport
from pipelines.training.task import Task, to_device
from pipelines.training.validation import DIVERGED, Validator

Learners = Mapping[str, DeepSpeedLearner]


class _Verdict(NamedTuple):
    """What follows a step. Clocks differ, so all workers go by the first one's."""

    progress: float = 0.0
    validate: bool = False
    save: bool = False
    stop: bool = False


def train(
    plan: TrainingPlan, device: torch.device, asked_to_stop: Callable[[], bool] = bool
) -> Iterator[StepReport]:
    """Train within a process group that already exists. Only the first worker validates and reports."""
    task = starting_task(plan, device)
    validator = Validator(plan, task, device) if dist.get_rank() == 0 else None
    learners = learners_of(task, plan)
    first = plan.start.standing
    if validator and first.step == 0:
        yield validator.initial_report()
    meter, verdict = Meter(plan.batch_size), _Verdict(first.progress)
    started = saved_at = time.time()

    def decide(validator: Validator, step: int) -> _Verdict:
        used = plan.budget.progress(step, started, time.time(), validator.closing_seconds, first.progress)
        progress, stop = max(verdict.progress, used), asked_to_stop()
        validate = progress == 1 or (validator.is_due(step, progress) and not stop)
        overdue = time.time() - saved_at >= plan.checkpoint_seconds
        return _Verdict(progress, validate, validate or stop or overdue, stop or progress == 1)

    with closing(_batches(plan, task)) as loader:
        for step in count(first.step + 1):
            asked_at = time.time()
            passes, position = next(loader)
            waited = time.time() - asked_at
            terms = take_step(plan, task, learners, passes, step, verdict.progress, device)
            verdict = decide(validator, step) if validator else _Verdict()
            waited, progress, *flags = _largest([waited, *verdict], device)
            verdict = _Verdict(progress, *map(bool, flags))
            meter.add(terms, waited)
            if validator and (meter.is_due() or step == first.step + 1 or verdict.stop):
                yield StepReport(step, progress, meter.read())
            if verdict.save:
                with meter.paused():
                    checkpoint = _checkpoint(
                        TrainState(step, progress, _positions(position, device)), learners
                    )
                    if validator:
                        yield validator.report(checkpoint, verdict.validate)
                    del checkpoint
                saved_at = time.time()
            if verdict.stop:
                return


def starting_task(plan: TrainingPlan, device: torch.device) -> Task:
    torch.manual_seed(plan.seed)
    task = plan.make_task()
    for kind, network in task.networks.items():
        if kind in plan.start.weights:
            network.load_state_dict(plan.start.weights[kind])
    task.to(device)
    return task


def learners_of(task: Task, plan: TrainingPlan) -> Learners:
    each = plan.batch_size // dist.get_world_size() // plan.execution.passes
    return {
        kind: DeepSpeedLearner(
            network, task.optimisation[kind], each, plan.execution, plan.start.moments.get(kind)
        )
        for kind, network in task.networks.items()
    }


def take_step(
    plan: TrainingPlan,
    task: Task,
    learners: Learners,
    passes: list[Any],
    step: int,
    progress: float,
    device: torch.device,
) -> dict[str, float]:
    """Returns the terms as means over workers, so that all stop together if any of them meets a NaN."""
    generator = (
        torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    )
    generator.manual_seed(int(np.random.default_rng([plan.seed, dist.get_rank(), step, 2]).integers(2**63)))
    rates = [learner.schedule(progress) for learner in learners.values()]
    values = []
    for batch in passes:
        with plan.execution.autocast(device):
            terms = task.step(learners, to_device(batch, device), progress)
        values.append(torch.stack([term.detach().float() for term in terms.values()]))
    agreed = dict(zip(terms, mean_over_workers(torch.stack(values).mean(dim=0)).tolist(), strict=True))
    for name, value in agreed.items():
        if not math.isfinite(value):
            cause = "check the weights given to --init or --expert" if step == 1 else DIVERGED
            raise LipsyncError(f"training stopped at step {step}: its {name} is {value}; {cause}")
    return {f"train_{name}": value for name, value in agreed.items()} | {"learning_rate": rates[0]}


def _batches(plan: TrainingPlan, task: Task) -> Generator[tuple[list[Any], Position], None, None]:
    rank, workers, standing = dist.get_rank(), dist.get_world_size(), plan.start.standing
    share = WorkerStream(plan.dataset, plan.seed, rank, workers, task.columns, plan.pool_bytes)
    start, samples = starting_positions(standing.positions, workers)[rank], plan.batch_size // workers
    return batches(task, share, start, standing.step, samples, plan.execution.passes, plan.loader_threads)


def _checkpoint(standing: TrainState, learners: Learners) -> Checkpoint:
    weights = {kind: learner.weights() for kind, learner in learners.items()}
    return Checkpoint(standing, weights, {kind: learner.moments() for kind, learner in learners.items()})


def _largest(values: list[float], device: torch.device) -> list[float]:
    shared = torch.tensor(values, dtype=torch.float64, device=device)
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return shared.tolist()


def _positions(own: Position, device: torch.device) -> tuple[Position, ...]:
    mine = torch.tensor(astuple(own), device=device)
    dist.all_gather(everyone := [torch.empty_like(mine) for _ in range(dist.get_world_size())], mine)
    return tuple(Position(*each.tolist()) for each in everyone)
