"""Running the loop once on Ray Train's workers, and bringing its reports back to the driver."""

import os
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import cv2
import ray
import ray.train
import ray.train.torch
import torch
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipelines import storage
from pipelines.errors import InternalError, LipsyncError, LostResource, classify_error, one_line
from pipelines.runtime import logs
from pipelines.runtime.pool import WorkerLost
from pipelines.training.distributed.rendezvous import PrivateTorchConfig
from pipelines.training.distributed.report_queue import ReportQueue
from pipelines.training.distributed.worker_layout import WorkerLayout
from pipelines.training.plan import TrainingPlan
from pipelines.training.report import StepReport
from pipelines.utils.scratch import scratch_folder


class NoRoom(WorkerLost):
    """The workers could not all be placed."""


def run_on_ray(work: Callable[[], None], crew: WorkerLayout, folder: str) -> None:
    """Call `work` on every worker, within a process group. Ray Train needs a shared `folder`."""
    logs.quieten_ray()
    scratch = storage.join(folder, f".ray-{uuid.uuid4().hex}")
    fs, path = storage.filesystem(scratch)
    trainer = ray.train.torch.TorchTrainer(
        lambda: _as_worker(work, crew),
        torch_config=PrivateTorchConfig(backend="nccl" if crew.on_gpus else "gloo"),
        scaling_config=ray.train.ScalingConfig(
            num_workers=crew.workers,
            use_gpu=crew.on_gpus,
            resources_per_worker={"CPU": crew.cpus_each, "GPU": int(crew.on_gpus)},
        ),
        run_config=ray.train.RunConfig(
            name="run",
            storage_path=path,
            storage_filesystem=None if storage.is_local(scratch) else PyFileSystem(FSSpecHandler(fs)),
            # Its own retries would wait for the same number of workers, and know nothing of our checkpoints.
            failure_config=ray.train.FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
        ),
    )
    try:
        trainer.fit()
    except (ray.train.TrainingFailedError, ray.exceptions.RayError) as error:
        if "StartupTimeout" in type(getattr(error, "controller_failure", None)).__name__:
            raise NoRoom(f"no room for {crew}") from error
        cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
        raise WorkerLost(one_line(cause)) from error
    finally:
        with suppress(Exception):  # each storage client has errors of its own
            storage.remove(scratch)


class Attempt:
    """Training until it is finished, has been asked to stop and has saved, or fails."""

    def __init__(self, plan: TrainingPlan, crew: WorkerLayout, folder: str) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._mailbox = ray.remote(ReportQueue).options(num_cpus=0, scheduling_strategy=here).remote()
        self._fit = _in_background(
            partial(run_on_ray, partial(_train, ray.put(plan), self._mailbox), crew, folder)
        )

    def ask_to_stop(self) -> None:
        self._mailbox.ask_to_stop.remote()

    def reports(self) -> Iterator[list[StepReport]]:
        """Those that have come since the last look, which are often none.

        A `WorkerLost` is worth another attempt; any other `LipsyncError` is not.
        """
        failures, over = list[LipsyncError](), False
        try:
            while not over:
                over = self._fit.done()
                messages = list(map(pickle.loads, ray.get(self._mailbox.collect.remote())))
                failures += [message for message in messages if isinstance(message, LipsyncError)]
                yield [message for message in messages if isinstance(message, StepReport)]
        finally:
            if not self._fit.done():
                ray.kill(self._mailbox)  # which ends workers whom nobody listens to
        if failures:  # when one worker fails the others lose their peer, which says nothing
            raise min(failures, key=lambda failure: isinstance(failure, WorkerLost))
        self._fit.result()


def _in_background(work: Callable[[], None]) -> Future[None]:
    """On a daemon thread: an executor's would keep an interrupted command from exiting."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            work()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _as_worker(work: Callable[[], None], crew: WorkerLayout) -> None:
    context = ray.train.get_context()
    device = ray.train.torch.get_device()
    with scratch_folder() as scratch:
        os.environ.update(
            RANK=str(context.get_world_rank()),
            WORLD_SIZE=str(context.get_world_size()),
            LOCAL_RANK=str(device.index if crew.on_gpus else context.get_local_rank()),
            DS_ACCELERATOR=device.type,
            TRITON_CACHE_DIR=str(scratch),  # DeepSpeed would make a folder in the user's home
        )
        torch.set_num_threads(1 if crew.on_gpus else crew.cpus_each)  # beside a GPU, the cores load data
        torch.set_flush_denormal(True)  # dead units decay into numbers that CPUs are very slow on
        cv2.setNumThreads(1)
        work()


def _train(plan: Any, mailbox: Any) -> None:
    from pipelines.training.loop import train  # DeepSpeed reads the environment when imported

    asked = mailbox.until_asked_to_stop.remote().future()
    try:
        for report in train(ray.get(plan), ray.train.torch.get_device(), asked.done):
            ray.get(mailbox.post.remote(pickle.dumps(report)))
    except Exception as error:
        ray.get(mailbox.post.remote(pickle.dumps(_explained(error))))
        raise


def _explained(error: Exception) -> LipsyncError:
    if isinstance(error, torch.OutOfMemoryError):
        return LipsyncError(
            "a step does not fit in the GPU's memory; run it again with a higher --accumulate"
        )
    failure = classify_error(error)
    # A worker that has lost its peer gets a `RuntimeError`, which only its coming back shows to be a bug.
    may_pass = isinstance(error, RuntimeError | ray.exceptions.RayError) or isinstance(failure, LostResource)
    if not may_pass:
        return failure
    lost = WorkerLost(one_line(error))
    lost.trace = failure.trace if isinstance(failure, InternalError) else ""
    return lost
