"""What the first worker tells the driver: metrics, and the files to save."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pipelines.training.checkpoint import TrainState
from pipelines.training.task import mean_terms

_SECONDS_BETWEEN_REPORTS = 2.0


@dataclass(frozen=True)
class StepFiles:
    """The content of the files that a run folder gets at one step."""

    state: TrainState
    checkpoint: bytes
    weight_files: dict[str, bytes]
    """One for each kind of network."""
    samples_png: bytes | None
    """None unless this step was validated."""

    @property
    def is_best(self) -> bool:
        """Whether this step has the best validation score so far."""
        return self.state.best.step == self.state.step


@dataclass(frozen=True)
class StepReport:
    """Either the training metrics since the last report, or a step's files with any validation metrics."""

    step: int
    progress: float
    metrics: dict[str, float]
    files: StepFiles | None = None


class Meter:
    """Averages the loss terms, and measures the throughput, of the steps between two reports."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._reset()

    def add(self, terms: dict[str, float], seconds_waited: float) -> None:
        """Count one step, which waited so long for its batch."""
        self._terms.append(terms)
        self._seconds_waited += seconds_waited

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the time that this block takes out of the throughput."""
        started = time.monotonic()
        yield
        self._since += time.monotonic() - started

    def is_due(self) -> bool:
        """Return whether it is time for another report."""
        return time.monotonic() - self._since >= _SECONDS_BETWEEN_REPORTS

    def take_metrics(self) -> dict[str, float]:
        """Return the metrics of the steps since the last call, and start afresh."""
        seconds = time.monotonic() - self._since
        metrics = mean_terms(self._terms) | {
            "samples_per_second": len(self._terms) * self._batch_size / seconds,
            "waiting_for_data": min(self._seconds_waited / seconds, 1),
        }
        self._reset()
        return metrics

    def _reset(self) -> None:
        self._terms: list[dict[str, float]] = []
        self._seconds_waited = 0.0
        self._since = time.monotonic()
