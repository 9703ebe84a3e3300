"""Passing a run's reports on to its folder, to MLflow and to the terminal."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

from pipelines.dataset.overview import dataset_advice
from pipelines.errors import LipsyncError, UnusableFile, one_line
from pipelines.model_store import runs
from pipelines.training.diagnosis import Check, Diagnosis
from pipelines.training.distributed.worker_layout import WorkerLayout
from pipelines.training.planning import TrainingPlan
from pipelines.training.reports import StepFiles, StepReport
from pipelines.training.run_folder import RunFolder
from pipelines.utils.progress import progress_bar


class Recorder:
    """Saves, logs and shows what the workers report. It lives on the driver, and must be closed."""

    def __init__(
        self, plan: TrainingPlan, folder: RunFolder, run: runs.MlflowRun, checks: Sequence[Check]
    ) -> None:
        self._folder = folder
        self._run = run
        self._diagnosis = Diagnosis(checks, cache(partial(dataset_advice, plan.dataset)), plan.batch_size)
        self._unsaved_best: StepFiles | None = None
        self.saved_state = plan.start.state
        """The state of the last checkpoint that was saved."""
        self.has_saved_last_step = False
        """Whether this recorder has saved the run's last step."""
        self._bar = progress_bar("Training", 100, "%")
        self._bar.n = self._bar.last_print_n = self._bar.initial = 100 * self.saved_state.progress

    def close(self) -> None:
        """Close the progress bar, and say how to go on if the run is unfinished."""
        self._bar.close()
        if self.saved_state.step and not self.saved_state.is_finished:
            self.say(f"Step {self.saved_state.step} is saved, and the same command carries on from there")

    @property
    def warnings(self) -> list[str]:
        """The warnings that hold now."""
        return list(self._diagnosis.warnings.values())

    def begin_attempt(self, layout: WorkerLayout) -> None:
        """Record that training starts, or starts again, on these workers."""
        self._bar.set_description_str(f"Training on {layout}", refresh=False)
        self._run.log_metrics({"workers": layout.workers}, self.saved_state.step)
        if self.saved_state.step:
            self.say(f"Resuming at step {self.saved_state.step}, on {layout}")

    def record(self, reports: list[StepReport]) -> None:
        """Check, save and log the reports that have arrived together."""
        old_warnings = self.warnings
        new_warnings = [warning for report in reports for warning in self._diagnosis.observe(report)]
        if new_warnings:
            self.say("\n".join(f"warning: {warning}" for warning in new_warnings))
        saves = [report.files for report in reports if report.files]
        if saves:
            self._save(saves)
        if new_warnings or (saves and (self.has_saved_last_step or self.warnings != old_warnings)):
            self._run.set_tag("warnings", "\n".join(self.warnings))
        for report in reports:
            if report.files and report.files.samples_png:
                self._run.log_file(f"samples/step-{report.step:07}.png", report.files.samples_png)
            if "train_loss" in report.metrics:
                status = f"step {report.step}, loss {report.metrics['train_loss']:.4f}"
                self._bar.set_postfix_str(status, refresh=False)
                self._bar.update(100 * report.progress - self._bar.n)
            self._run.log_metrics({**report.metrics, "progress": report.progress}, report.step)

    def say(self, message: str) -> None:
        """Print a message above the progress bar."""
        with suppress(OSError):  # the terminal may have hung up
            self._bar.write(message, sys.stderr)

    def _save(self, saves: list[StepFiles]) -> None:
        """Write only the last and the best, as storage may be slower than the checkpoints come."""
        latest = saves[-1]
        self._unsaved_best = next((files for files in reversed(saves) if files.is_best), self._unsaved_best)
        try:
            self._folder.save(
                latest, self._unsaved_best, {"mlflow_run": self._run.id, "warnings": self.warnings}
            )
        except (OSError, UnusableFile) as error:
            problem = f"step {latest.state.step} could not be saved: {one_line(error)}"
            if latest.state.is_finished:
                raise LipsyncError(problem) from error
            self.say(f"warning: {problem}")
        else:
            self._unsaved_best = None
            self.saved_state = latest.state
            self.has_saved_last_step = latest.state.is_finished
