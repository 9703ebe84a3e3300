import pytest

from pipelines.training.diagnosis import Diagnosis, check_loader
from pipelines.training.models.expert import check_accuracy
from pipelines.training.models.generator import check_discriminator, check_sync_loss
from pipelines.training.reports import StepReport

ALL_CHECKS = [check_accuracy, check_sync_loss, check_discriminator, check_loader]
TRAINING = {
    "samples_per_second": 32,
    "waiting_for_data": 0.01,
    "train_sync_weight": 0.03,
    "train_accuracy": 0.5,
}
GAN = TRAINING | {"train_discriminator": 1.3, "train_verdict_spread": 0.4}
EXPERT = {"val_accuracy": 0.9, "val_loss": 0.3}
GENERATOR = {"val_sync": 0.4, "val_sync_of_real": 0.3, "val_sync_of_mismatched": 2.0}


def warnings_for(training, validation, steps=1000, checks=ALL_CHECKS):
    diagnosis = Diagnosis(checks, lambda: "Check the data.", 32)
    reports = [StepReport(step, step / steps, training) for step in range(1, steps, 10)]
    return [
        line
        for report in [*reports, StepReport(steps, 1.0, validation)]
        for line in diagnosis.observe(report)
    ]


@pytest.mark.parametrize(
    ("training", "validation", "words"),
    [
        (TRAINING, EXPERT | {"val_accuracy": 0.51}, "do not match. Check the data. Try --batch-size 64"),
        (TRAINING | {"train_accuracy": 0.95}, EXPERT | {"val_accuracy": 0.51}, "does learn the train split"),
        (GAN, GENERATOR | {"val_sync": 1.8}, "sync loss has not come on"),
        (GAN, GENERATOR | {"val_sync_of_mismatched": 0.35}, "sync loss cannot come on"),
        (GAN | {"train_discriminator": 0.001}, GENERATOR, "is never fooled"),
        (GAN | {"train_verdict_spread": 0.0}, GENERATOR, "the same verdict"),
        (TRAINING | {"waiting_for_data": 0.6}, EXPERT, "waits for data 60%"),
    ],
)
def test_each_trouble_is_named_once(training, validation, words):
    (line,) = warnings_for(training, validation)
    assert words in line


def test_healthy_young_and_briefly_troubled_runs_are_left_in_peace():
    assert warnings_for(TRAINING, EXPERT) == warnings_for(GAN, GENERATOR) == []
    assert warnings_for(GAN | {"train_sync_weight": 0}, GENERATOR | {"val_sync": 1.8}) == []
    assert warnings_for(TRAINING | {"waiting_for_data": 0.9}, EXPERT, checks=[check_accuracy]) == []
    troubled = GAN | {"train_discriminator": 0.001, "waiting_for_data": 0.6}
    assert warnings_for(troubled, EXPERT | {"val_accuracy": 0.5}, steps=40) == []


def test_a_finding_goes_when_its_cause_does():
    diagnosis = Diagnosis(ALL_CHECKS, str, 64)
    assert not diagnosis.observe(StepReport(1000, 0.5, EXPERT | {"val_accuracy": 0.7}))
    assert diagnosis.observe(StepReport(5000, 0.01, EXPERT | {"val_accuracy": 0.7}))
    diagnosis.observe(StepReport(10_000, 0.02, EXPERT))
    assert not diagnosis.warnings
