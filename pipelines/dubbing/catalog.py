"""Dubbing the rows of a manifest on Ray actors, each of which loads the model once."""

import posixpath
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import NoReturn

import torch

from pipelines import cluster, experiments, storage
from pipelines.dubbing import results
from pipelines.dubbing.engines import load_dubbing_model, load_listener
from pipelines.dubbing.manifest import Item, read_manifest
from pipelines.dubbing.options import Options
from pipelines.dubbing.results import Dub, Record, Result
from pipelines.dubbing.turns import Hear
from pipelines.dubbing.video import Dubber
from pipelines.errors import LipsyncError, UnusableFile, one_line
from pipelines.faces.model_files import load_face_models
from pipelines.progress import progress_bar
from pipelines.references import BUILT_IN

EXPERIMENT = "lipsync-catalogs"
_WORKERS_PER_GPU = 4  # most of a dub is decoding, tracking and encoding, on the CPU


@dataclass(frozen=True)
class Catalog:
    results: list[Result]
    """In the manifest's order."""
    table: str
    mlflow_run: str


def dub_catalog(
    manifest: str,
    folder: str,
    reference: str | None = None,
    redo_stale: bool = False,
    workers: int | None = None,
    face_models: str | None = None,
    subtitles: bool = True,
) -> Catalog:
    folder = storage.absolute(folder)
    cluster.refuse_disposable(folder)
    experiments.refuse_disposable_store()
    items = read_manifest(manifest)
    results.refuse_foreign_table(folder)
    model = load_dubbing_model(reference, face_models)  # once, so that an alias cannot move within a run
    make_dubber = partial(Dubber, model.engine, load_face_models(face_models), hear=_hearing(face_models))
    make_worker = partial(_RowDubber, folder, model.name, make_dubber, Options(subtitles=subtitles))
    settled = {item.id: _settle(item, folder, model.name, redo_stale) for item in items}
    todo = [item for item in items if settled[item.id] is None]
    parameters = {
        "manifest": storage.absolute(manifest),
        "out": folder,
        "reference": reference or BUILT_IN,
        "model": model.name,
    }
    with cluster.connect():
        cluster.require_durable(folder)
        experiments.require_durable_store()
        storage.remove_abandoned_drafts(folder)
        cpus, gpus = cluster.resources()
        workers = min(workers or _WORKERS_PER_GPU * gpus or cpus, cpus)
        gpu_share = 1 / -(-workers // gpus) if gpus else 0
        with (
            experiments.tracked_run(EXPERIMENT, posixpath.basename(folder), parameters) as run,
            progress_bar("Dubbing", len(todo), "videos") as bar,
        ):
            started = time.monotonic()
            for result in cluster.run_on_workers(make_worker, todo, workers, gpu_share):
                settled[result.id] = _confirmed(result)
                bar.update()
            rows = [result for result in settled.values() if result]
            table = results.table_bytes(rows)
            storage.write_bytes(storage.join(folder, results.TABLE), table)
            run.log_file(results.TABLE, table)
            run.log_metrics(_metrics(rows, time.monotonic() - started))
    return Catalog(rows, storage.join(folder, results.TABLE), run.id)


def _hearing(face_models: str | None) -> Hear:
    """Workers fetch nothing. Without the speech encoder, only the rows that need it fail."""
    try:
        return load_listener(face_models).in_blocks
    except LipsyncError as error:
        cause = str(error)

    def refuse(_: object) -> NoReturn:
        raise LipsyncError(cause)

    return refuse


def _settle(item: Item, folder: str, model_name: str, redo_stale: bool) -> Result | None:
    """The result of an item that needs no dubbing or cannot be dubbed; otherwise none."""
    output = results.output_location(folder, item.id)
    try:
        inputs = _inputs_fingerprint(item)
        if not (record := results.record_of_output(folder, item.id)):
            if storage.exists(output):
                raise UnusableFile(
                    output, "is not a file that this catalog wrote", "move it away to dub this row"
                )
            return None
    except (LipsyncError, OSError) as error:
        return _failure(item, error)
    stale = record.model != model_name
    if record.inputs != inputs or (stale and redo_stale):
        return None
    return _result(item, "stale" if stale else "kept", output, record)


def _inputs_fingerprint(item: Item) -> str:
    if not item.video or not item.audio:
        raise LipsyncError(f"its {'audio' if item.video else 'video'} cell is empty")
    return storage.fingerprint(
        *((posixpath.basename(path), storage.stamp(path)) for path in (item.video, item.audio))
    )


def _result(item: Item, status: str, output: str, record: Record) -> Result:
    return Result(item.id, status, item.video, item.audio, output, record.model, **asdict(record.dub))


def _failure(item: Item | Result, error: Exception) -> Result:
    return Result(item.id, "failed", item.video, item.audio, error=one_line(error))


def _confirmed(result: Result) -> Result:
    """A node that joined after the first check may have written to a disk of its own."""
    if result.output and not storage.exists(result.output):
        return _failure(
            result, UnusableFile(result.output, "was written to a disk that other nodes do not share")
        )
    return result


def _metrics(rows: list[Result], seconds: float) -> dict[str, float]:
    counts = Counter(row.status for row in rows)
    frames = sum(row.frames or 0 for row in rows if row.status == "dubbed")
    return {
        **{status: counts[status] for status in ("dubbed", "kept", "stale", "failed")},
        "frames": frames,
        "seconds": seconds,
        "frames_per_second": frames / seconds,
    }


class _RowDubber:
    """Runs on a worker. A failure is a row, not an exception."""

    def __init__(
        self, folder: str, model_name: str, make_dubber: Callable[[], Dubber], options: Options
    ) -> None:
        torch.set_num_threads(1)
        self._folder, self._model_name, self._options = folder, model_name, options
        self._dubber = make_dubber()

    def __call__(self, item: Item) -> Result:
        output = results.output_location(self._folder, item.id)
        try:
            inputs = _inputs_fingerprint(item)
            with self._dubber.drafting(item.video, item.audio, output, self._options) as (report, draft):
                dub = Dub(report.frames, report.frames_dubbed, report.frames_added, report.seconds)
                record = Record(inputs, self._model_name, draft.stat().st_size, dub)
                results.write_record(self._folder, item.id, record)
        except Exception as error:
            return _failure(item, error)
        return _result(item, "dubbed", output, record)
