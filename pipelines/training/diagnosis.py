"""Noticing that a run is going wrong, and saying what to check."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from pipelines.training.report import StepReport

# A verdict on validation needs this much training: many steps, or a good part of a short run.
_MANY_STEPS, _FEWEST_STEPS, _GOOD_PART = 5_000, 200, 1 / 3
# Accuracies. Pauses alone give 0.7 on the wrong sound; but a good run may be no better at first.
_CHANCE, _NEAR_CHANCE, _MEMORISED = 0.6, 0.75, 0.85
_TELLING_GAP = 0.15  # between an expert's losses on the wrong sound and on the right one
_IN_SYNC = 0.75  # the loss below which the original Wav2Lip takes a generator to be in sync
_WINNING, _FLAT, _COLLAPSED_STEPS = 0.05, 1e-4, 300
_STARVED, _STARVED_SECONDS = 0.25, 60


@dataclass
class Diagnosis:
    describe_data: Callable[[], str]
    """What speaks against the dataset. It is asked only when that is suspect."""
    batch_size: int
    expects_waiting: bool = False
    """Whether making samples is meant to be most of the work."""
    findings: dict[str, str] = field(default_factory=dict)
    """Those that hold now, by name."""
    _since: dict[str, float] = field(default_factory=dict)
    _training: Mapping[str, float] = field(default_factory=dict)
    _seconds: float = 0.0
    _step: int | None = None

    def see(self, report: StepReport) -> list[str]:
        """The findings that are new."""
        new = []
        for name, finding in (*self._of_validation(report), *self._of_training(report)):
            if not finding:
                self.findings.pop(name, None)
                continue
            new += [finding] * (name not in self.findings)
            self.findings[name] = finding
        return new

    def _of_validation(self, report: StepReport) -> Iterator[tuple[str, str | None]]:
        step, metrics = report.step, report.metrics
        if not (step >= _MANY_STEPS or (step >= _FEWEST_STEPS and report.progress >= _GOOD_PART)):
            return
        if "val_accuracy" in metrics:
            least = _NEAR_CHANCE if step >= _MANY_STEPS or report.progress == 1 else _CHANCE
            yield (
                "expert at chance",
                self._at_chance(step, metrics) if metrics["val_accuracy"] < least else None,
            )
        if "val_sync" in metrics:
            yield "sync loss idle", self._sync_idle(step, metrics)

    def _at_chance(self, step: int, metrics: Mapping[str, float]) -> str:
        state = (
            f"The expert is still near chance after {step} steps: its held-out accuracy is "
            f"{metrics['val_accuracy']:.2f} and its loss {metrics['val_loss']:.2f}; chance is 0.50 and 0.69."
        )
        if self._training.get("train_accuracy", 0) > _MEMORISED:
            return (
                f"{state} It does learn the train split, so check that the val split's sound is in step, "
                f"and add footage. {self.describe_data()}"
            )
        batch = f" Try --batch-size 64 or more, not {self.batch_size}." * (self.batch_size < 64)
        return f"{state} Usually sound and picture do not match. {self.describe_data()}{batch}"

    def _sync_idle(self, step: int, metrics: Mapping[str, float]) -> str | None:
        drawn, real, wrong = (metrics[f"val_sync{of}"] for of in ("", "_of_real", "_of_mismatched"))
        if wrong - real < _TELLING_GAP:
            return (
                f"The sync loss cannot come on: the expert gives real faces a loss of {real:.2f} "
                f"with their own sound, and {wrong:.2f} with another. "
                "Check its val_accuracy, and train it on this dataset."
            )
        if self._training.get("train_sync_weight") and drawn > max(_IN_SYNC, (real + wrong) / 2):
            return (
                f"The sync loss has not come on after {step} steps: it is {drawn:.2f} for drawn faces, "
                f"{real:.2f} for real ones and {wrong:.2f} for the wrong sound. Check in samples.png whether "
                "the mouth copies the reference; try --no-gan, and then --init from that run."
            )
        return None

    def _of_training(self, report: StepReport) -> Iterator[tuple[str, str | None]]:
        metrics, step = report.metrics, report.step
        if "samples_per_second" not in metrics:
            return
        self._seconds += max(step - (self._step or step), 0) * self.batch_size / metrics["samples_per_second"]
        self._step, self._training = step, metrics
        if "train_discriminator" in metrics:
            loss, spread = metrics["train_discriminator"], metrics["train_verdict_spread"]
            symptom = (
                f"is never fooled (its loss is {loss:.3f})"
                if loss < _WINNING
                else "gives every face the same verdict"
            )
            collapsed = self._lasted("collapse", loss < _WINNING or spread < _FLAT, step) >= _COLLAPSED_STEPS
            finding = (
                f"The discriminator has collapsed by step {step}: it {symptom}, and so teaches nothing. "
                "Check samples.png for stains; go on from best/ with --init, "
                "and a lower --learning-rate or --no-gan."
            )
            yield "discriminator collapsed", finding if collapsed else None
        waiting = metrics["waiting_for_data"]
        starved = self._lasted("hunger", waiting > _STARVED and not self.expects_waiting, self._seconds)
        finding = (
            f"The loader starves the model, which waits for data {waiting:.0%} of the time. "
            "Check that each worker has several CPUs, and that the dataset lies near the cluster; "
            "if it has many small shards, compact it."
        )
        yield "loader too slow", finding if starved >= _STARVED_SECONDS else None

    def _lasted(self, name: str, holds: bool, now: float) -> float:
        if not holds:
            self._since.pop(name, None)
        return now - self._since.setdefault(name, now) if holds else 0
