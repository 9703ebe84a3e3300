"""The first losses of every model with a fixed seed.

They change if anything changes the initial weights, the order of random draws, a sample, a loss or an update.
Change the numbers only together with a deliberate change of what a model learns.
"""

import pytest
import torch

from lipsync_models.expert import Expert
from pipelines.media import crop_clips
from pipelines.training import loop, reports
from pipelines.training.config import TrainingConfig
from pipelines.training.models.lips import task as lips_task
from pipelines.training.planning import make_plan
from tests.support import cartoon_dataset, untrained

# By case: the settings, the losses of steps 1 to 3, and the validation score after them.
CASES = {
    "expert": ({"batch_size": 8}, [0.7660745, 0.7609673, 0.7068688, 0.7572711]),
    "generator": ({"batch_size": 2}, [0.238809, 0.2202299, 0.1694706, 0.2085859]),
    "generator-no-gan": ({"batch_size": 2, "gan": False}, [0.238809, 0.2199972, 0.1670935, 0.2085729]),
    "lips": ({"batch_size": 2, "synthetic_minutes": 0}, [1.346032, 1.400608, 1.392184, 0.07726957]),
    "obamanet": ({"batch_size": 2}, [1.169343, 1.566702, 0.8728037, 2.211267]),
    "occlusion": ({"batch_size": 4}, [0.7227868, 0.721198, 0.6991348, 0.9220184]),
    "voice": ({"batch_size": 2}, [1.06762, 1.091875, 0.9402717, 1.018481]),
}


@pytest.mark.parametrize("case", CASES)
def test_the_first_losses_are_the_recorded_ones(case, tmp_path, one_worker, monkeypatch):
    monkeypatch.setattr(reports, "_SECONDS_BETWEEN_REPORTS", 0)  # so that every step is reported
    monkeypatch.setattr(lips_task, "fastest_dtype", lambda _: torch.float32)  # some CPUs would take bf16
    monkeypatch.setattr(crop_clips, "_H264_OPTIONS", {"qp": "0"})  # lossless, so that x264 has no say
    model = case.partition("-")[0]
    settings, expected = CASES[case]
    shape = {"size": 128, "frames": 6} if model == "occlusion" else {}
    dataset = cartoon_dataset(tmp_path / "data", **shape)
    if model == "generator":
        settings = settings | {"expert": str(untrained(tmp_path / "expert", Expert))}
    plan, _ = make_plan(TrainingConfig(model, dataset.location, "unused", steps=3, seed=1, **settings), None)
    _, *steps, last = loop.train(plan, torch.device("cpu"))
    losses = [step.metrics["train_loss"] for step in steps] + [last.files.state.latest.score]
    # Between CPUs with AVX and without, these differ by up to 1e-7, 6e-5 and 4e-4: Adam magnifies rounding.
    assert losses[0] == pytest.approx(expected[0], rel=1e-5)
    assert losses[1:3] == pytest.approx(expected[1:3], rel=3e-4)
    assert losses[3] == pytest.approx(expected[3], rel=2e-3)
