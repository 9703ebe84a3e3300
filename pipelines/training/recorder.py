"""Where a run's reports go: its folder, MLflow and the terminal."""

import sys
from contextlib import suppress
from functools import cache, partial

from pipelines.dataset.overview import dataset_advice
from pipelines.errors import LipsyncError, UnusableFile, one_line
from pipelines.model_store import runs
from pipelines.training.diagnosis import Diagnosis
from pipelines.training.distributed.worker_layout import WorkerLayout
from pipelines.training.plan import TrainingPlan
from pipelines.training.report import Saved, StepReport
from pipelines.training.run_folder import RunFolder
from pipelines.utils.progress import progress_bar


class Recorder:
    def __init__(
        self, plan: TrainingPlan, folder: RunFolder, run: runs.MlflowRun, expects_waiting: bool
    ) -> None:
        self._folder, self._run = folder, run
        self.standing = plan.start.standing
        """Of the last checkpoint that was saved."""
        self._diagnosis = Diagnosis(
            cache(partial(dataset_advice, plan.dataset)), plan.batch_size, expects_waiting
        )
        self.is_finished = False
        self._unsaved_best: Saved | None = None
        self._bar = progress_bar("Training", 100, "%")
        self._bar.n = self._bar.last_print_n = self._bar.initial = 100 * self.standing.progress

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        if self.standing.step and self.standing.progress < 1:
            self.say(f"Step {self.standing.step} is saved, and the same command carries on from there")

    @property
    def warnings(self) -> list[str]:
        return list(self._diagnosis.findings.values())

    def begin(self, crew: WorkerLayout) -> None:
        self._bar.set_description_str(f"Training on {crew}", refresh=False)
        self._run.log_metrics({"workers": crew.workers}, self.standing.step)
        if self.standing.step:
            self.say(f"Resuming at step {self.standing.step}, on {crew}")

    def record(self, reports: list[StepReport]) -> None:
        before = self.warnings
        if findings := [finding for report in reports for finding in self._diagnosis.see(report)]:
            self.say("\n".join(f"warning: {finding}" for finding in findings))
        if saves := [report.saved for report in reports if report.saved]:
            self._save(saves)
        if findings or (saves and (self.is_finished or self.warnings != before)):
            self._run.set_tag("warnings", "\n".join(self.warnings))
        for report in reports:
            if report.saved and report.saved.samples_png:
                self._run.log_file(f"samples/step-{report.step:07}.png", report.saved.samples_png)
            if "train_loss" in report.metrics:
                self._bar.set_postfix_str(
                    f"step {report.step}, loss {report.metrics['train_loss']:.4f}", refresh=False
                )
                self._bar.update(100 * report.progress - self._bar.n)
            self._run.log_metrics({**report.metrics, "progress": report.progress}, report.step)

    def say(self, news: str) -> None:
        with suppress(OSError):  # the terminal may have hung up
            self._bar.write(news, sys.stderr)

    def _save(self, saves: list[Saved]) -> None:
        """When storage is slower than checkpoints come, only the last and the best are written."""
        latest = saves[-1]
        self._unsaved_best = next((saved for saved in reversed(saves) if saved.is_best), self._unsaved_best)
        try:
            self._folder.save(
                latest, self._unsaved_best, {"mlflow_run": self._run.id, "warnings": self.warnings}
            )
            self._unsaved_best = None
            self.standing, self.is_finished = latest.standing, latest.standing.progress == 1
        except (OSError, UnusableFile) as error:
            problem = f"step {latest.standing.step} could not be saved: {one_line(error)}"
            if latest.standing.progress == 1:
                raise LipsyncError(problem) from error
            self.say(f"warning: {problem}")
