"""Joining the workers into a process group.

Torch's usual meeting point listens on every interface, without authentication, and asks DNS for
its own name. Workers that share a node can meet through a private file instead.
"""

import os
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import torch.distributed as dist
from ray.train.torch import TorchConfig


@dataclass
class PrivateTorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _PrivateBackend


class _PrivateBackend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        if len(set(worker_group.execute(lambda: ray.get_runtime_context().get_node_id()))) > 1:
            super().on_start(worker_group, backend_config)
            return
        path, workers = worker_group.execute_single(0, _private_file), len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(rank, _join, path, rank, workers, backend_config)
                for rank in range(workers)
            ]
        )


def _private_file() -> str:
    descriptor, path = tempfile.mkstemp(prefix="lipsync-")
    os.close(descriptor)
    return path


def _join(path: str, rank: int, workers: int, config: TorchConfig) -> None:
    store, timeout = dist.FileStore(path, workers), timedelta(seconds=config.timeout_s)
    dist.init_process_group(config.backend, store=store, rank=rank, world_size=workers, timeout=timeout)
