"""Joining the workers into a process group, listening only on the address that Ray itself uses.

Ray Train's own set-up listens on every interface, without authentication.
"""

import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

_hosted: list[dist.TCPStore] = []  # the first worker keeps the store alive


@dataclass
class PrivateTorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _PrivateBackend


class _PrivateBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        address = worker_group.execute_single(0, _host)
        workers = len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(rank, _join, address, rank, workers, backend_config)
                for rank in range(workers)
            ]
        )


def _host() -> tuple[str, int]:
    host = ray.util.get_node_ip_address()
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = listener.getsockname()[1]
    _hosted.append(
        dist.TCPStore(host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    )
    return host, port


def _join(address: tuple[str, int], rank: int, workers: int, config: TorchConfig) -> None:
    timeout = timedelta(seconds=config.timeout_s)
    store = dist.TCPStore(*address, timeout=timeout)
    dist.init_process_group(config.backend, store=store, rank=rank, world_size=workers, timeout=timeout)
