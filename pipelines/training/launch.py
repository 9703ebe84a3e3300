"""Running the loop on Ray Train's workers, and bringing its reports back to the driver."""

import math
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import ray
import ray.train
import ray.train.torch
import torch
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.util.queue import Empty, Queue

from pipelines import chatter, cluster, storage
from pipelines.errors import LipsyncError, one_line
from pipelines.training.plan import Plan
from pipelines.training.rendezvous import PrivateTorchConfig
from pipelines.training.report import Report

_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Workers:
    count: int
    cpus_each: float
    on_gpus: bool

    def __str__(self) -> str:
        each = "a GPU" if self.on_gpus else f"{self.cpus_each:g} CPU{'s' * (self.cpus_each > 1)}"
        return f"1 worker with {each}" if self.count == 1 else f"{self.count} workers with {each} each"

    @classmethod
    def for_cluster(cls, requested: int | None, batch_size: int) -> "Workers":
        """By default one on each GPU, as many as share the batch evenly; without GPUs, one."""
        nodes, gpus_per_node = zip(*cluster.node_resources(), strict=True)
        gpus = sum(gpus_per_node)
        count = requested or max(n for n in range(1, max(gpus, 1) + 1) if batch_size % n == 0)
        if gpus:
            if count > gpus:
                raise LipsyncError(f"{count} workers need a GPU each, and the cluster has {gpus}")
            return cls(count, 1, on_gpus=True)
        fitting = [each for each in range(1, max(nodes) + 1) if sum(cpus // each for cpus in nodes) >= count]
        if not fitting:
            raise LipsyncError(f"{count} workers need a CPU each, and the cluster has {sum(nodes)}")
        return cls(count, max(fitting), on_gpus=False)


def run_on_ray(work: Callable[[], None], workers: Workers, folder: str) -> None:
    """Call `work` on every worker, within a process group. Ray Train needs a shared `folder`."""
    chatter.quieten_ray()
    scratch = storage.join(folder, f".ray-{uuid.uuid4().hex}")
    fs, path = storage.filesystem(scratch)
    trainer = ray.train.torch.TorchTrainer(
        lambda: _as_worker(work, workers),
        torch_config=PrivateTorchConfig(backend="nccl" if workers.on_gpus else "gloo"),
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers.count,
            use_gpu=workers.on_gpus,
            resources_per_worker={"CPU": workers.cpus_each, "GPU": int(workers.on_gpus)},
        ),
        run_config=ray.train.RunConfig(
            name="run",
            storage_path=path,
            storage_filesystem=None if storage.is_local(scratch) else PyFileSystem(FSSpecHandler(fs)),
        ),
    )
    try:
        trainer.fit()
    except ray.train.TrainingFailedError as error:
        cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
        raise LipsyncError(f"a training worker failed: {one_line(cause)}") from error
    finally:
        storage.remove(scratch)


def launch(plan: Plan, workers: Workers, folder: str, on_report: Callable[[Report], None]) -> None:
    """Train to the end, calling `on_report` on this thread as reports arrive."""
    reports = Queue(actor_options={"num_cpus": 0})
    fit = _in_background(partial(run_on_ray, partial(_train, ray.put(plan), reports), workers, folder))
    complain_at = time.monotonic() + _PATIENCE_SECONDS
    while not (fit.done() and reports.empty()):
        try:
            message = reports.get(timeout=0.5)
        except Empty:
            if time.monotonic() > complain_at:
                print(f"\nStill waiting for {workers}; is the cluster busy?", file=sys.stderr)
                complain_at = math.inf
            continue
        complain_at = math.inf
        if isinstance(message, LipsyncError):
            fit.exception()  # let Ray Train stop the other workers and clear up
            raise message
        on_report(message)
    fit.result()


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


def _as_worker(work: Callable[[], None], workers: Workers) -> None:
    context = ray.train.get_context()
    device = ray.train.torch.get_device()
    with TemporaryDirectory(prefix="lipsync-") as scratch:
        os.environ.update(
            RANK=str(context.get_world_rank()),
            WORLD_SIZE=str(context.get_world_size()),
            LOCAL_RANK=str(device.index if workers.on_gpus else context.get_local_rank()),
            DS_ACCELERATOR=device.type,
            TRITON_CACHE_DIR=scratch,  # DeepSpeed would make a folder in the user's home
        )
        torch.set_num_threads(int(workers.cpus_each))
        torch.set_flush_denormal(True)  # dead units decay into numbers that CPUs are very slow on
        cv2.setNumThreads(1)
        work()


def _train(plan: Any, reports: Queue) -> None:
    from pipelines.training.loop import train  # DeepSpeed reads the environment when imported

    try:
        for report in train(ray.get(plan), ray.train.torch.get_device()):
            reports.put(report)
    except Exception as error:
        message = (
            one_line(error)
            if isinstance(error, LipsyncError)
            else f"a training worker failed: {one_line(error)}"
        )
        reports.put(LipsyncError(message))
        raise
