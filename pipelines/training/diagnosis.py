"""Noticing from its metrics that a run is going wrong, and saying what to check.

Each model's spec lists its own checks. The one here suits nearly all of them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pipelines.training.reports import StepReport

LONG_RUN_STEPS = 5_000
_SHORT_RUN_MIN_STEPS = 200
_SHORT_RUN_MIN_PROGRESS = 1 / 3
_STARVED_WAITING_SHARE = 0.25
_STARVED_SECONDS = 60

Findings = dict[str, str | None]
"""By the name of a problem, the warning to give, or None if the problem is not there now."""

Check = Callable[["Diagnosis", StepReport], Findings]
"""A check leaves a problem out of its findings when the report says nothing about it."""


@dataclass
class Diagnosis:
    """Runs the checks on every report, and keeps the history that they need."""

    checks: Sequence[Check]
    describe_data: Callable[[], str]
    """Returns what speaks against the dataset. It is slow, so call it only when the data is suspect."""
    batch_size: int
    warnings: dict[str, str] = field(default_factory=dict)
    """The warnings that hold now, by the name of their problem."""
    training_metrics: Mapping[str, float] = field(default_factory=dict)
    """The latest ones."""
    training_seconds: float = 0.0
    _last_step: int | None = None
    _symptom_starts: dict[str, float] = field(default_factory=dict)

    def observe(self, report: StepReport) -> list[str]:
        """Check a report, and return the warnings that are new."""
        if "samples_per_second" in report.metrics:
            steps = max(report.step - (self._last_step or report.step), 0)
            self.training_seconds += steps * self.batch_size / report.metrics["samples_per_second"]
            self._last_step = report.step
            self.training_metrics = report.metrics
        new = []
        for check in self.checks:
            for problem, warning in check(self, report).items():
                if not warning:
                    self.warnings.pop(problem, None)
                    continue
                if problem not in self.warnings:
                    new.append(warning)
                self.warnings[problem] = warning
        return new

    def duration(self, symptom: str, is_present: bool, now: float) -> float:
        """Return how long a symptom has been present without a break, in the unit of `now`."""
        if not is_present:
            self._symptom_starts.pop(symptom, None)
            return 0
        return now - self._symptom_starts.setdefault(symptom, now)


def has_trained_enough(report: StepReport) -> bool:
    """Return whether poor validation metrics mean anything: after many steps, or well into a short run."""
    is_well_into_run = report.step >= _SHORT_RUN_MIN_STEPS and report.progress >= _SHORT_RUN_MIN_PROGRESS
    return report.step >= LONG_RUN_STEPS or is_well_into_run


def check_loader(diagnosis: Diagnosis, report: StepReport) -> Findings:
    """Warn when the model has spent much of a minute waiting for its batches."""
    waiting = report.metrics.get("waiting_for_data")
    if waiting is None:
        return {}
    seconds = diagnosis.duration("starved", waiting > _STARVED_WAITING_SHARE, diagnosis.training_seconds)
    warning = (
        f"The loader starves the model, which waits for data {waiting:.0%} of the time. "
        "Check that each worker has several CPUs, and that the dataset lies near the cluster; "
        "if it has many small shards, compact it."
    )
    return {"loader too slow": warning if seconds >= _STARVED_SECONDS else None}
