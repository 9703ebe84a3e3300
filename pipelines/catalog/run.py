"""A catalog run as the driver sees it: plan, dub, store the results, log them."""

import pickle
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from tqdm import tqdm

from lipsync_models.lips import Lips
from pipelines import storage
from pipelines.catalog import page, planning, records, results, scripts
from pipelines.catalog.config import CatalogConfig
from pipelines.catalog.dispatch import dub_items
from pipelines.catalog.manifest import PREFIX, ManifestRow, read_manifest
from pipelines.catalog.mlflow_logging import log_run
from pipelines.catalog.processor import CatalogProcessor
from pipelines.catalog.results import RowResult, Thresholds
from pipelines.catalog.worker import TRACKS, Assignment
from pipelines.dubbing.engines import engine_loader, load_engine_model
from pipelines.errors import LipsyncError, log_traceback
from pipelines.faces.detectors import Detector, load_detector
from pipelines.faces.model_files import load_face_models
from pipelines.model_store import runs
from pipelines.model_store.references import BUILT_IN
from pipelines.runtime import cluster
from pipelines.runtime.batch import BatchConfig, batch_runner
from pipelines.storage import guard
from pipelines.sync.lip_predictor import load_lip_predictor
from pipelines.utils.progress import progress_bar
from pipelines.utils.threads import call_with_timeout

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class CatalogSummary:
    results: list[RowResult]
    """In the manifest's order."""
    table: str
    page: str
    mlflow_run: str | None


class CatalogRun:
    """Making one checks the request and plans the work, and writes nothing."""

    def __init__(self, request: CatalogConfig) -> None:
        self._request, self._started = request, time.time()
        self._folder = storage.absolute(request.out)
        self._in_time(self._folder, partial(cluster.refuse_disposable, self._folder))
        runs.refuse_disposable_store()
        manifest = self._in_time(request.manifest, partial(read_manifest, request.manifest, request.options))
        for name in manifest.lookalikes:
            print(f"The column {name} is ignored; a setting would be named {PREFIX}{name}", file=sys.stderr)
        self._in_time(self._folder, self._refuse_foreign_files)
        self.model = load_engine_model(request.model)  # once, so that an alias cannot move within a run
        self.items, self._voices = scripts.with_voices(manifest.items, request.voice)
        self.plan = planning.make_plan(
            self.items, self._folder, self.model.name, request.redo_stale, self._started, request.time_limit
        )
        to_speak = [item for item in self.items if item.speaks and item.id in self.plan.todo]
        for id, problem in scripts.unspeakable(to_speak, self._voices, request.voice).items():
            self.plan.give_up(id, problem)
        self._detectors = self._load_detectors()
        for id, error in self.plan.failed.items():
            _tell(id, error)

    def run(self) -> CatalogSummary:
        if waiting := self.plan.todo.keys() | self.plan.to_read:
            self._dub([item for item in self.items if item.id in waiting])
        rows = [self.result(item) for item in self.items]
        request, manifest = self._request, storage.absolute(self._request.manifest)
        facts = {"Folder": self._folder, "Manifest": manifest, "Model": self.model.name}
        facts["Sync scored by"] = scorer = self._scorer()
        self._in_time(self._folder, self._refuse_foreign_files)  # hours may have passed
        files = {
            results.TABLE: results.table_bytes(rows),
            page.PAGE: page.page_bytes(rows, self._folder, facts, request.link_base),
        }
        for name, content in files.items():
            self._in_time(
                self._folder, partial(storage.write_bytes, storage.join(self._folder, name), content)
            )
        planning.write_index(self._folder, self.plan.done.values())
        parameters = {
            "manifest": manifest,
            "out": self._folder,
            "reference": request.model or BUILT_IN,
            "model": self.model.name,
            "scorer": scorer,
            "min_sync": request.min_sync,
            "min_dubbed": request.min_dubbed,
        }
        mlflow_run = log_run(rows, parameters, files, self._started)
        table, report = (storage.join(self._folder, name) for name in files)
        return CatalogSummary(rows, table, report, mlflow_run)

    def result(self, item: ManifestRow) -> RowResult:
        """Of a row that is not still to be dubbed."""
        if not (record := self.plan.done.get(item.id)):
            return RowResult(item, "failed", error=self.plan.failed[item.id])
        earlier = "kept" if records.same_model(record.model, self.model.name) else "stale"
        thresholds = Thresholds(self._request.min_sync, self._request.min_dubbed)
        flags = thresholds.flags(record.figures, item.has_subtitles, record.review)
        output = records.output_location(self._folder, item.id)
        return RowResult(item, "dubbed" if record.run == self._started else earlier, output, record, flags)

    def _in_time(self, location: str, work: Callable[[], Outcome]) -> Outcome:
        """A mounted disk may never answer, while other storage has time limits of its own."""
        return (
            call_with_timeout(self._request.time_limit, location, work)
            if storage.is_local(location)
            else work()
        )

    def _load_detectors(self) -> dict[str, Detector | None]:
        """One that only some rows ask for fails those alone."""
        detectors, waiting = {}, [item for item in self.items if item.id in self.plan.todo]
        for name in {item.options.detector for item in waiting}:
            try:
                detectors[name] = load_detector(name, self._request.face_models)
            except LipsyncError as error:
                if name == self._request.options.detector:
                    raise
                for item in waiting:
                    if item.options.detector == name:
                        self.plan.give_up(item.id, str(error))
        return detectors

    def _scorer(self) -> str:
        lips = load_engine_model()
        return f"lips {lips.name}" + " (not independent of this model)" * bool(
            lips.lineage & self.model.lineage
        )

    def _refuse_foreign_files(self) -> None:
        outputs: dict[str, guard.IsOurs] = {
            results.TABLE: results.is_results_table,
            page.PAGE: partial(guard.is_our_page, "catalog"),
        }
        guard.check_output_folder(self._folder, outputs)

    def _dub(self, items: list[ManifestRow]) -> None:
        request, folder, saved = self._request, self._folder, self._request.face_models
        listener = load_lip_predictor(saved)
        voices = [self._voices[name] for name in {item.voice_name for item in items if item.speaks}]
        engine = engine_loader(self.model, saved, listener)
        studio = partial(
            CatalogProcessor,
            engine,
            load_face_models(saved),
            listener.predict_movements,
            voices,
            self._detectors,
        )
        assignment = Assignment(
            folder,
            self.model.name,
            request.redo_stale,
            self._started,
            pickle.dumps(studio),
            request.time_limit,
        )
        gains_from_gpu = any(self._detectors.values()) or not isinstance(self.model.network, Lips)
        config = BatchConfig(
            job_count=len(items),
            durable_folders=[folder, *runs.local_store_folders()],
            draft_folders=[folder, storage.join(folder, TRACKS)],
            workers=request.workers,
            workers_per_gpu=request.workers_per_gpu if gains_from_gpu else 0,
            time_limit=request.time_limit,
        )
        with batch_runner(config) as runner, progress_bar("Dubbing", len(items), "videos") as bar:
            for item, outcome in dub_items(items, self.plan, assignment, runner):
                if isinstance(outcome, LipsyncError):
                    log_traceback(outcome, item.id)
                    self._fail(item, str(outcome))
                else:
                    self.plan.done[item.id] = outcome
                bar.update()
        self._in_time(folder, partial(self._confirm, items))

    def _confirm(self, items: list[ManifestRow]) -> None:
        """A node that joined after the first check may have written to a disk of its own."""
        if storage.is_local(self._folder):
            for item in items:
                output = records.output_location(self._folder, item.id)
                if item.id in self.plan.done and not storage.exists(output):
                    del self.plan.done[item.id]
                    self._fail(item, f"{output}: was written to a disk that other nodes do not share")

    def _fail(self, item: ManifestRow, error: str) -> None:
        self.plan.failed[item.id] = error
        _tell(item.id, error)


def _tell(id: str, error: str) -> None:
    """At once, because a run that is stopped writes no page."""
    tqdm.write(f"failed {id}: {error}", sys.stderr)
