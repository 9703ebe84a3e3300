"""An evaluation as the driver sees it: plan, try, store the results, log them."""

import json
import pickle
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pipelines import storage
from pipelines.dubbing.engines import engine_loader
from pipelines.errors import log_traceback, storable_text
from pipelines.evaluation import page
from pipelines.evaluation.config import EvaluationConfig
from pipelines.evaluation.mlflow_logging import log_run
from pipelines.evaluation.pairs import read_categories
from pipelines.evaluation.planning import EvaluationPlan, PlannedRow
from pipelines.evaluation.processor import EvaluationProcessor, IdleEngine
from pipelines.evaluation.records import DUBS, RECORDS, read_record
from pipelines.evaluation.results import FORMAT, ROWS, SUMMARY, Results, Row
from pipelines.evaluation.systems import UNDUBBED, System, load_scorers, scorer_identities
from pipelines.evaluation.worker import Job, Worker
from pipelines.metrics.measurement import Measurements
from pipelines.model_store import runs
from pipelines.runtime import cluster
from pipelines.runtime.batch import BatchConfig, batch_runner
from pipelines.runtime.pool import Backlog
from pipelines.storage import guard
from pipelines.utils.progress import progress_bar
from pipelines.utils.threads import map_in_threads

LISTS = "pairs"

_MARK = ".evaluation.json"
_WORKERS_PER_GPU = 4  # most of the work is decoding, tracking and encoding, on the CPU


@dataclass(frozen=True)
class EvaluationSummary:
    results: Results
    folder: str
    fingerprint: str
    mlflow_run: str | None


class EvaluationRun:
    """Making one checks the request, and writes nothing."""

    def __init__(self, request: EvaluationConfig) -> None:
        self._request, self._folder = request, storage.absolute(request.out)
        cluster.refuse_disposable(self._folder)
        runs.refuse_disposable_store()
        self._refuse_foreign_files()
        self._categories = read_categories(request)
        for category in self._categories:
            print(f"{category.name}: {len(category.pairs)} pairs, {category.origin}", file=sys.stderr)
        self._panel = load_scorers(request)

    def run(self, systems: Sequence[System]) -> EvaluationSummary:
        started, folder = time.time(), self._folder
        plan = EvaluationPlan(self._categories, systems, self._panel)
        lists = {f"{LISTS}/{each.name}.txt": each.as_list().encode() for each in self._categories}
        self._write({_MARK: json.dumps(FORMAT).encode(), **lists})
        jobs = plan.jobs(folder)
        errors = self._try(jobs, systems) if jobs else {}
        rows = self._rows(plan.entries, errors)
        results = Results(rows, systems, scorer_identities(self._panel))
        files = results.files({"benchmark": plan.fingerprint})
        files |= page.page_files(results, self._categories, folder, plan.fingerprint)
        self._write(files)
        parameters = {
            "out": folder,
            "benchmark": plan.fingerprint,
            "categories": ", ".join(results.categories),
        }
        return EvaluationSummary(
            results, folder, plan.fingerprint, log_run(results, parameters, files | lists, started)
        )

    def _try(self, jobs: list[Job], systems: Sequence[System]) -> dict[str, str]:
        """The errors, by the key of their trial."""
        request, folder, errors = self._request, self._folder, dict[str, str]()
        listener = self._panel.lips.predictor
        needed = {trial.system for job in jobs for trial in job.trials}
        engines = {
            system.key: engine_loader(system.model, request.face_models, listener)
            for system in systems
            if system.model and system.key in needed
        }
        examiner = partial(
            EvaluationProcessor, {UNDUBBED: IdleEngine, **engines}, self._panel, listener.predict_movements
        )
        make_worker = partial(Worker, folder, pickle.dumps(examiner), request.time_limit)
        config = BatchConfig(
            job_count=len(jobs),
            durable_folders=[folder, *runs.local_store_folders()],
            draft_folders=[storage.join(folder, RECORDS), storage.join(folder, DUBS)],
            workers=request.workers,
            workers_per_gpu=_WORKERS_PER_GPU,
            time_limit=request.time_limit,
        )
        with batch_runner(config) as runner, progress_bar("Evaluating", len(jobs), "videos") as bar:
            for job, outcome in runner.run(make_worker, Backlog(jobs)):
                failures = outcome if isinstance(outcome, dict) else {t.key: outcome for t in job.trials}
                for key, failure in failures.items():
                    log_traceback(failure, job.video)
                    errors[key] = str(failure)
                bar.update()
        return errors

    def _rows(self, entries: Sequence[PlannedRow], errors: Mapping[str, str]) -> list[Row]:
        """Pairs that share a video share trials, whose records are read once."""
        done = {trial.key: trial for entry in entries for trial in entry.trials if trial.key not in errors}
        records = dict(
            zip(done, map_in_threads(partial(read_record, self._folder), list(done.values())), strict=True)
        )
        return [_row(entry, records, errors) for entry in entries]

    def _write(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            location = storage.join(self._folder, name)
            if not any(storage.same_file(location, given) for given in self._request.pairs):
                storage.write_bytes(location, content)

    def _refuse_foreign_files(self) -> None:
        is_evaluation = storage.exists(storage.join(self._folder, _MARK))
        names = (ROWS, SUMMARY, page.PAGE, page.CLIPS, LISTS, RECORDS, DUBS)
        guard.check_output_folder(self._folder, dict.fromkeys(names, lambda _: is_evaluation))


def _row(entry: PlannedRow, records: Mapping[str, Measurements], errors: Mapping[str, str]) -> Row:
    system, trials = entry.system, entry.trials
    video, audio = (storable_text(file.name) for file in entry.pair)
    row = Row(entry.category, video, audio, system.label, system.model.name if system.model else None)
    if error := entry.error or next((errors[trial.key] for trial in trials if trial.key in errors), None):
        return replace(row, error=storable_text(error))
    figures = {name: value for trial in trials for name, value in records[trial.key].figures.items()}
    return replace(row, dub=trials[0].dub, figures=figures, features=records[trials[0].key].features)
