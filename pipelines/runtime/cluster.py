"""Starting or joining Ray, and checking that results will outlive the job.

Ray reads its settings when it is imported, so other modules import it only inside `connect`.
"""

import logging
import os
import secrets
import signal
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pipelines import storage
from pipelines.errors import LipsyncError, one_line
from pipelines.runtime import logs
from pipelines.utils.scratch import scratch_folder

_OUR_PACKAGES = Path(__file__).resolve().parents[2]

EMBEDDED_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps the node on 127.0.0.1, on Linux too
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_enable_worker_prestart": "0",  # they would lack our workers' environment, and never be used
    "RAY_prestart_worker_first_driver": "0",
    "RAY_PROMETHEUS_HOST": "DISABLED",
    "RAY_GRAFANA_HOST": "DISABLED",
    "GLOO_SOCKET_IFNAME": "lo" if os.uname().sysname == "Linux" else "lo0",
    "NCCL_SOCKET_IFNAME": "lo",
}


@contextmanager
def connect() -> Iterator[None]:
    """Join the cluster at `RAY_ADDRESS`, or else run a private one on loopback."""
    address = _address()
    if address == "local":
        os.environ.update(EMBEDDED_ENVIRONMENT)
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Or a thread that outlives the block would start a Ray of its own, without these precautions.
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    import ray

    if ray.is_initialized():
        yield
        return
    options: dict[str, Any] = {
        "log_to_driver": logs.is_verbose(),
        "logging_level": logging.INFO if logs.is_verbose() else logging.CRITICAL,
    }
    on_termination = signal.getsignal(signal.SIGTERM)
    with scratch_folder() as scratch, logs.mute_native_stderr():
        # Ray puts the current folder first on its workers' path, where a user's `pipelines` would hide ours.
        elsewhere = nullcontext() if Path.cwd() == _OUR_PACKAGES else chdir(scratch)
        if address == "local":
            workers_home = {"env_vars": {"HOME": str(Path.home())}}
            with elsewhere, _home_at(probe_free_home(scratch)), _apart_from_our_signals():
                ray.init(address, include_dashboard=False, runtime_env=workers_home, **options)
        else:
            try:
                with elsewhere:
                    ray.init(address, **options)
            except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
                raise LipsyncError(f"cannot join Ray at RAY_ADDRESS={address}: {one_line(error)}") from error
        if callable(on_termination):
            signal.signal(signal.SIGTERM, on_termination)  # Ray has replaced it
        try:
            yield
        finally:
            ray.shutdown()


def _address() -> str:
    return os.environ.get("RAY_ADDRESS") or "local"


def probe_free_home(folder: Path) -> str:
    """A `HOME` for Ray's own processes. Without this file they probe cloud metadata addresses."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return str(folder)


@contextmanager
def _home_at(folder: str) -> Iterator[None]:
    real = str(Path.home())
    os.environ["HOME"] = folder
    try:
        yield
    finally:
        os.environ["HOME"] = real


@contextmanager
def _apart_from_our_signals() -> Iterator[None]:
    """`timeout` and others signal a whole process group, which would end Ray before work is saved.

    Only on Linux do Ray's processes still die with ours from another group.
    """
    from ray._private import services

    plain = services.ConsolePopen
    if sys.platform == "linux":
        services.ConsolePopen = partial(plain, start_new_session=True)
    try:
        yield
    finally:
        services.ConsolePopen = plain


def node_resources() -> list[tuple[int, int]]:
    """The CPUs and GPUs of each node that is up, and staying."""
    import ray

    leaving = leaving_nodes()
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["NodeID"] not in leaving]
    return [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]


def leaving_nodes() -> set[str]:
    """Those that Ray is draining, after a SIGTERM or a cloud's notice."""
    from ray._private.state import state

    return set(state.get_draining_nodes())


def wait_until_losses_are_known() -> None:
    """Ray lists a lost node as alive for some seconds. A call to it fails once that is over."""
    import ray

    calls = list(_on_every_node(bool).values())
    ray.wait(calls, num_returns=len(calls), timeout=120)


def refuse_disposable(location: str) -> None:
    path = Path(storage.absolute(location))
    if storage.is_local(location) and {"runtime_resources", "working_dir_files"} <= set(path.resolve().parts):
        raise LipsyncError(
            f"{path} is inside Ray's working copy, which is deleted when the job ends; "
            "give an absolute path on shared storage, or an s3:// URL"
        )


def require_durable(folder: str) -> None:
    """Refuse a folder for results unless it will outlive the job and every node shares it."""
    refuse_disposable(folder)
    marker = storage.join(folder, f".{uuid.uuid4().hex}.probe")
    storage.write_bytes(marker, b"")
    try:
        if _address() != "local" or not storage.is_local(folder):  # asking would start a process
            require_on_every_node(folder, lambda: storage.exists(marker))
    finally:
        storage.remove(marker)


def require_visible(location: str) -> None:
    require_on_every_node(location, lambda: storage.exists(location))


def require_on_every_node(name: str, visible: Callable[[], bool]) -> None:
    import ray

    def objection() -> str | None:
        try:
            return None if visible() else "it is not there"
        except Exception as error:  # each storage client has errors of its own
            return one_line(error)

    for (_, address), call in _on_every_node(objection).items():
        with suppress(
            ray.exceptions.TaskUnschedulableError
        ):  # a node that has just been lost will do no work
            if answer := ray.get(call):
                raise LipsyncError(
                    f"Ray node {address} cannot see {name} ({answer}); "
                    "use storage that all nodes share, such as S3, and an MLflow server"
                )


def _on_every_node(work: Callable[[], object]) -> dict[tuple[str, str], Any]:
    """The calls, by each node's id and address."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0)(lambda: work())
    return {
        (node["NodeID"], node["NodeManagerAddress"]): task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote()
        for node in ray.nodes()
        if node["Alive"]
    }
