"""A training run as the driver sees it: checks, the run folder, MLflow and the registry."""

import json
import posixpath
import sys
import time
from dataclasses import dataclass, field

from tqdm import tqdm

from pipelines import cluster, experiments, registry, storage
from pipelines.dataset.store import INDEX
from pipelines.errors import LipsyncError, one_line
from pipelines.progress import progress_bar
from pipelines.references import weight_file
from pipelines.training.report import Report
from pipelines.training.request import Request, check_batch, make_plan

EXPERIMENT = "lipsync-training"
# Kept back from `--minutes`, for stopping Ray and for registering.
_SECONDS_TO_STOP, _SECONDS_TO_REGISTER = 10, 10


@dataclass
class Trained:
    weights: str
    mlflow_run: str
    steps: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    """From the last validation."""
    registered_as: str | None = None


def train(request: Request, started: float | None = None) -> Trained:
    """Train a model. `minutes` counts from `started`, which is now unless given."""
    out = storage.absolute(request.out)
    cluster.refuse_disposable(out)
    experiments.refuse_disposable_store()
    if any(storage.exists(weight_file(out, kind)) for kind in ("expert", "generator", "lips")):
        raise LipsyncError(
            f"{out} already holds a trained model; choose another --out (and --init to build on it)"
        )
    registration = registry.Registration.parse(request.register) if request.register else None
    kept_back = _SECONDS_TO_STOP + (_SECONDS_TO_REGISTER if registration else 0)
    deadline = (started or time.time()) + request.minutes * 60 - kept_back if request.minutes else None
    plan, parameters = make_plan(request, deadline)
    with cluster.connect():
        from pipelines.training.launch import Workers, launch

        cluster.require_visible(storage.join(plan.dataset.location, INDEX))
        cluster.require_durable(out)
        experiments.require_durable_store()
        workers = Workers.for_cluster(request.workers, plan.batch_size)
        check_batch(request, plan.batch_size, workers.count)
        parameters |= {"out": out, "workers": workers.count, "device": "cuda" if workers.on_gpus else "cpu"}
        with (
            experiments.tracked_run(EXPERIMENT, posixpath.basename(out), parameters) as run,
            progress_bar(f"Training on {workers}", 100, "%") as bar,
        ):
            trained = Trained(weight_file(out, request.model), run.id)
            launch(plan, workers, out, lambda report: _record(report, out, trained, run, bar))
    if registration:
        try:
            trained.registered_as = registry.register(trained.weights, request.model, run.id, registration)
        except LipsyncError as error:
            raise LipsyncError(
                f"the weights are safe in {trained.weights}, but registering failed: {error}"
            ) from error
    return trained


def _record(report: Report, out: str, trained: Trained, run: experiments.Run, bar: tqdm) -> None:
    if report.samples_png:
        trained.steps, trained.metrics = report.step, report.metrics
        try:
            _save(report, report.samples_png, out, run.id)
        except Exception as error:  # each storage client has errors of its own
            if report.progress == 1:
                raise
            bar.write(f"Could not save step {report.step}, and will try again: {one_line(error)}", sys.stderr)
        run.log_file(f"samples/step-{report.step:07}.png", report.samples_png)
    else:
        bar.set_postfix_str(f"step {report.step}, loss {report.metrics['train_loss']:.4f}", refresh=False)
        bar.update(100 * report.progress - bar.n)
    run.log_metrics({**report.metrics, "progress": report.progress}, report.step)


def _save(report: Report, samples_png: bytes, out: str, run_id: str) -> None:
    for kind, content in report.weight_files.items():
        storage.write_bytes(weight_file(out, kind), content)
    summary = {"mlflow_run": run_id, "steps": report.step, "finished": report.progress == 1, **report.metrics}
    storage.write_bytes(storage.join(out, "summary.json"), json.dumps(summary, indent=1).encode())
    storage.write_bytes(storage.join(out, "samples.png"), samples_png)
