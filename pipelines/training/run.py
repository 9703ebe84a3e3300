"""A training run as the driver sees it: checks, resuming, MLflow and the registry."""

import posixpath
import sys
import time
from dataclasses import dataclass, replace

from lipsync_models.weights import serialise
from pipelines import storage
from pipelines.dataset.store import INDEX
from pipelines.errors import LipsyncError
from pipelines.model_store import registry, runs
from pipelines.model_store.references import weight_file
from pipelines.runtime import cluster
from pipelines.runtime.signals import deferred_interrupts
from pipelines.training.checkpoint import Checkpoint, TrainState
from pipelines.training.distributed.worker_layout import WorkerLayout
from pipelines.training.material import open_dataset, remarks_on
from pipelines.training.planning import check_batch, lineage_of, make_plan, speech_features_of
from pipelines.training.recorder import Recorder
from pipelines.training.request import TrainingConfig, settings_of
from pipelines.training.run_folder import RunFolder, RunRecord

EXPERIMENT = "lipsync-training"
# Kept back from `--minutes`, for stopping Ray and for registering.
_SECONDS_TO_STOP, _SECONDS_TO_REGISTER = 10, 10


@dataclass(frozen=True)
class Trained:
    weights: str
    mlflow_run: str
    standing: TrainState
    was_finished: bool
    warnings: list[str]
    registered_as: str | None


def train(request: TrainingConfig, started: float | None = None) -> Trained:
    """Train a model, or carry on with the run in its folder. `minutes` counts from `started`, or from now."""
    location, started = storage.absolute(request.out), started or time.time()
    cluster.refuse_disposable(location)
    runs.refuse_disposable_store()
    with storage.leased(location) as lease:
        return _train_and_register(request, RunFolder(location, lease), started)


def _train_and_register(request: TrainingConfig, folder: RunFolder, started: float) -> Trained:
    registration = registry.Registration.parse(request.register) if request.register else None
    earlier, checkpoint = folder.earlier_run()
    record = _record_for(request, folder, earlier, checkpoint)
    weights = weight_file(folder.location, request.model)
    was_finished = bool(checkpoint and checkpoint.standing.progress == 1 and storage.exists(weights))
    if checkpoint and was_finished:
        standing, warnings = checkpoint.standing, list[str]()
    else:
        record, standing, warnings = _train(request, folder, record, checkpoint, started)
    if registration and request.register and request.register not in record.registered:
        try:
            version = registry.register(weights, request.model, record.mlflow_run, registration)
        except LipsyncError as error:
            raise LipsyncError(
                f"the weights are safe in {weights}, "
                f"but registering failed, and the same command tries again: {error}"
            ) from error
        folder.write_record(
            record := replace(record, registered={**record.registered, request.register: version})
        )
    registered_as = record.registered.get(request.register or "")
    return Trained(weights, record.mlflow_run, standing, was_finished, warnings, registered_as)


def _record_for(
    request: TrainingConfig, folder: RunFolder, earlier: RunRecord | None, checkpoint: Checkpoint | None
) -> RunRecord:
    """Without a checkpoint there is nothing to lose, so other settings or data then start a new run."""
    dataset = open_dataset(request, earlier.dataset_fingerprint if earlier and checkpoint else None)
    new = RunRecord(settings_of(request, dataset), dataset.fingerprint)
    if earlier and checkpoint:
        earlier.refuse_changes(new.settings, folder.location)
        return earlier
    new = replace(
        new,
        lineage=lineage_of(request, dataset, storage.fingerprint(new.settings, dataset.fingerprint)),
        speech_features=speech_features_of(request, dataset),
    )
    return earlier if earlier and replace(earlier, mlflow_run="") == new else new


def _train(
    request: TrainingConfig,
    folder: RunFolder,
    record: RunRecord,
    checkpoint: Checkpoint | None,
    started: float,
) -> tuple[RunRecord, TrainState, list[str]]:
    left = 1 - checkpoint.standing.progress if checkpoint else 1
    kept_back = _SECONDS_TO_STOP + (_SECONDS_TO_REGISTER if request.register else 0)
    deadline = started + request.minutes * 60 * left - kept_back if request.minutes else None
    plan, parameters = make_plan(
        request, deadline, record.dataset_fingerprint, checkpoint, record.speech_features
    )
    plan = replace(plan, provenance=plan.provenance | {"lineage": " ".join(record.lineage)})
    for remark in remarks_on(plan.dataset):
        print(remark, file=sys.stderr)
    with cluster.connect():
        from pipelines.training.distributed.recovery import Supervisor

        cluster.require_visible(plan.dataset.path(INDEX))
        cluster.require_durable(folder.location)
        for store_folder in runs.local_store_folders():
            cluster.require_durable(store_folder)
        crew = WorkerLayout.first(
            cluster.node_resources(), request.workers, plan.batch_size, plan.execution.passes
        )
        check_batch(request, plan.batch_size, crew.workers, crew.passes)
        parameters |= {
            "out": folder.location,
            "workers": crew.workers,
            "device": "cuda" if crew.on_gpus else "cpu",
        }
        name = posixpath.basename(folder.location)
        with runs.tracked_run(EXPERIMENT, name, parameters, resume=record.mlflow_run) as run:
            folder.clear_leftovers()
            if plan.expert and not checkpoint:
                folder.keep_expert(
                    serialise(plan.expert.network, lineage=" ".join(sorted(plan.expert.lineage)))
                )
            folder.write_record(record := replace(record, mlflow_run=run.id))
            with (
                Recorder(plan, folder, run, request.model == "lips") as recorder,
                deferred_interrupts() as interrupted,
            ):
                Supervisor(plan, crew, folder, recorder, interrupted).train_to_the_end()
    return record, recorder.standing, recorder.warnings
