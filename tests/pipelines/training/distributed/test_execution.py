import json

import pytest
import torch

from pipelines.errors import LipsyncError
from pipelines.training.distributed.execution import ExecutionConfig

HUGGING_FACE = {
    "fp16": {"enabled": "auto", "loss_scale": 0, "hysteresis": 2},
    "bf16": {"enabled": "auto"},
    "zero_optimization": {
        "stage": 3,
        "offload_optimizer": {"device": "cpu", "pin_memory": True},
        "offload_param": {"device": "none", "pin_memory": True},
        "sub_group_size": 1e9,
        "reduce_bucket_size": "auto",
    },
    "gradient_accumulation_steps": "auto",
    "gradient_clipping": "auto",
    "steps_per_print": 2000,
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
    "wandb": {"enabled": False, "project": "lips"},
}


@pytest.fixture
def parse(tmp_path):
    def parse(config, zero_stage=None, precision=None, accumulate=None):
        path = tmp_path / "ds.json"
        path.write_text(config if isinstance(config, str) else json.dumps(config), encoding="utf-8-sig")
        return ExecutionConfig.parse(zero_stage, precision, accumulate, str(path))

    return parse


def test_flags_alone():
    assert ExecutionConfig.parse(None, None, None, None) == ExecutionConfig(0, "fp32", 1, {})
    assert ExecutionConfig.parse(2, "bf16", 4, None) == ExecutionConfig(2, "bf16", 4, {})


def test_a_file_may_set_what_the_flags_set_and_may_agree_with_them(parse):
    config = {"zero_optimization": {"stage": 2}, "bf16": {"enabled": True}, "gradient_accumulation_steps": 4}
    assert parse(config) == parse(config, 2, "bf16", 4) == ExecutionConfig(2, "bf16", 4)


def test_auto_is_left_to_the_flags_and_what_is_off_is_dropped(parse):
    zero = {"offload_optimizer": {"device": "cpu", "pin_memory": True}, "sub_group_size": 1e9}
    rest = {"zero_optimization": zero, "steps_per_print": 2000}
    assert parse(HUGGING_FACE) == ExecutionConfig(3, "fp32", 1, rest)
    assert parse(HUGGING_FACE, precision="bf16", accumulate=2) == ExecutionConfig(3, "bf16", 2, rest)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("{stage: 2}", "not JSON"),
        ("", "not JSON"),
        ([], "not a JSON object"),
        ('{"gradient_clipping": 1, "gradient_clipping": 2}', "gradient_clipping.* 2 times"),
        ({"optimizer": {"type": "AdamW"}}, "optimizer .*--learning-rate"),
        ({"scheduler": {"type": "WarmupLR"}}, "scheduler .*--preset"),
        ({"fp16": {"enabled": True}}, "fp16 .*--precision bf16"),
        ({"train_batch_size": 16}, "train_batch_size .*--batch-size"),
        ({"wandb": {"enabled": True}}, "wandb .*MLflow"),
        ({"comet": {"enabled": True}}, "comet .*MLflow"),
        ({"gradient_cliping": 1}, "gradient_cliping.*did you mean gradient_clipping"),
        ({"zero_optimization": {"stgae": 2}}, "zero_optimization.stgae.*did you mean stage"),
        ({"autotuning": {"enabled": True}}, "autotuning.*use one of bf16, "),
        ({"zero_optimization": 2}, "zero_optimization must be an object"),
        ({"zero_optimization": {"stage": 4}}, "stage must be 0, 1, 2 or 3, not 4"),
        ({"zero_optimization": {"round_robin_gradients": True}}, "round_robin_gradients must be false"),
        ({"zero_optimization": {"offload_param": {"device": "nvme"}}}, 'device must be "cpu" or "none"'),
        ({"zero_optimization": {"offload_param": {"device": "cpu"}}}, "ignore .*offload_param.*use stage 3"),
        ({"gradient_accumulation_steps": 1.5}, "must be a whole number from 1"),
        ({"gradient_clipping": float("nan")}, "must be a number from 0"),
        ({"bf16": {"enabled": "yes"}}, "bf16.enabled must be true or false"),
        ({"bf16": {"enabled": True}}, "bf16.enabled is true, but --precision is fp32"),
        ({"zero_optimization": {"stage": 0}}, "stage is 0, but --zero-stage is 2"),
        ({"gradient_accumulation_steps": 2}, "is 2, but --accumulate is 1"),
    ],
)
def test_what_cannot_be_honoured_is_refused_in_one_line(parse, config, words):
    with pytest.raises(LipsyncError, match=rf"\A\S+ds\.json: .*{words}.*\Z"):
        parse(config, 2, "fp32", 1)


@pytest.mark.parametrize(
    ("flags", "name"),
    [((4, None, None), "--zero-stage"), ((0, "fp16", 1), "--precision"), ((0, None, 0), "--accumulate")],
)
def test_flags_out_of_range_are_refused(flags, name):
    with pytest.raises(LipsyncError, match=f"{name} must be"):
        ExecutionConfig.parse(*flags, None)


def test_only_precision_and_clipping_decide_what_is_learnt(parse):
    plain = ExecutionConfig().settings()
    assert parse(HUGGING_FACE, accumulate=4).settings() == parse({"gradient_clipping": 0}).settings() == plain
    assert parse({"gradient_clipping": 1}, precision="bf16").settings() == {
        "--precision": "bf16",
        "gradient_clipping": 1,
    }


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16)])
def test_autocast_computes_in_the_precision_with_the_latest_weights(precision, dtype):
    layer, x = torch.nn.Linear(2, 1, bias=False), torch.ones(2)
    with ExecutionConfig(precision=precision).autocast(torch.device("cpu")):
        assert layer(x).dtype == dtype
        torch.nn.init.ones_(layer.weight)
        assert layer(x).item() == 2
