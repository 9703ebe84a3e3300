"""MLflow tracking: where the store is, and logging a run to it."""

import logging
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from platformdirs import user_data_path

from pipelines import chatter, cluster, storage
from pipelines.errors import LipsyncError, one_line

if TYPE_CHECKING:  # it takes seconds to import, which a plan need not pay
    from mlflow import MlflowClient

_SQLITE = "sqlite:///"


def store_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or else one fixed folder for each user."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}{_default_folder() / 'mlflow.db'}"
    return _SQLITE + storage.absolute(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else uri


def shown_store() -> str:
    scheme, separator, rest = store_uri().partition("://")
    return store_uri() if scheme == "sqlite" else scheme + separator + rest.rpartition("@")[2]  # no password


def refuse_disposable_store() -> None:
    if folder := _store_folder():
        cluster.refuse_disposable(folder)


def require_durable_store() -> None:
    """Call within Ray. A store on one node's own disk goes when that node does."""
    if folder := _store_folder():
        cluster.require_durable(folder)


@contextmanager
def using_store() -> Iterator["MlflowClient"]:
    import mlflow
    from mlflow.exceptions import MlflowException

    if not chatter.wanted():
        for name in ("mlflow", "alembic", "urllib3"):
            logging.getLogger(name).setLevel(logging.ERROR)
    refuse_disposable_store()
    if folder := _store_folder():
        os.makedirs(folder, exist_ok=True)
    mlflow.set_tracking_uri(store_uri())
    try:
        yield mlflow.MlflowClient()
    except MlflowException as error:
        raise LipsyncError(f"MLflow at {shown_store()}: {' '.join(error.message.split())}") from error


class Run:
    """An open MLflow run. If the store stops answering, the work goes on and says so once."""

    def __init__(self, client: "MlflowClient", id: str) -> None:
        self._client, self.id = client, id
        self._retry_at = 0.0

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._try("log_batch", [Metric(name, value, now, step) for name, value in metrics.items()])

    def log_file(self, name: str, content: bytes) -> None:
        folder, _, file_name = name.rpartition("/")
        with TemporaryDirectory(prefix="lipsync-") as scratch:
            Path(scratch, file_name).write_bytes(content)
            self._try("log_artifact", str(Path(scratch, file_name)), folder or None)

    def end(self, status: str) -> None:
        self._retry_at = min(self._retry_at, 1.0)
        self._try("set_terminated", status)

    def _try(self, method: str, *arguments: object) -> None:
        if time.time() < self._retry_at:
            return
        try:
            getattr(self._client, method)(self.id, *arguments)
        except Exception as error:  # from MLflow, or from whichever client stores its artifacts
            if not self._retry_at:
                print(f"MLflow is missing part of this run: {one_line(error)}", file=sys.stderr)
            self._retry_at = time.time() + 120


@contextmanager
def tracked_run(
    experiment: str, name: str, parameters: Mapping[str, object], started: float | None = None
) -> Iterator[Run]:
    from mlflow.entities import Param

    with using_store() as client:
        start = int(1000 * (started or time.time()))
        run = Run(
            client, client.create_run(_experiment_id(client, experiment), start, run_name=name).info.run_id
        )
        client.log_batch(run.id, params=[Param(key, str(value)) for key, value in parameters.items()])
    status = "FAILED"
    try:
        yield run
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        run.end(status)


def _experiment_id(client: "MlflowClient", name: str) -> str:
    from mlflow.exceptions import MlflowException

    if not (experiment := client.get_experiment_by_name(name)):
        # Without a server, MLflow would put artifacts under whichever folder the command ran in.
        folder = _store_folder()
        artifacts = Path(folder, "artifacts").as_uri() if folder else None
        try:
            return client.create_experiment(name, artifacts)
        except MlflowException:  # another run may have just made it
            if not (experiment := client.get_experiment_by_name(name)):
                raise
    return experiment.experiment_id


def _default_folder() -> Path:
    return Path(os.environ.get("LIPSYNC_HOME") or user_data_path("lipsync")) / "mlflow"


def _store_folder() -> str | None:
    """Where the store keeps files on disk, unless a server looks after them."""
    uri = store_uri()
    if uri.startswith(("http", "databricks")):
        return None
    return storage.parent(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else str(_default_folder())
