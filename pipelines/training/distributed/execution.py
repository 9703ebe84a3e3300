"""How DeepSpeed carries out a step: what the flags and the user's DeepSpeed JSON ask for, checked."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NamedTuple

import torch

from pipelines import storage
from pipelines.errors import LipsyncError

ZERO_STAGES, PRECISIONS = (0, 1, 2, 3), ("fp32", "bf16")


class _Kind(NamedTuple):
    wanted: str
    fits: Callable[[Any], bool]


def _is_number(value: Any, least: int, whole: bool = True) -> bool:
    return type(value) in (int, float) and least <= value < math.inf and not (whole and value % 1)


def _off(reason: str) -> _Kind:
    return _Kind(f"false ({reason})", lambda value: value is False)


_SWITCH = _Kind("true or false", lambda value: isinstance(value, bool))
_COUNT = _Kind("a whole number from 1", lambda value: _is_number(value, 1))
_LIMIT = _Kind("a whole number from 0", lambda value: _is_number(value, 0))
_STAGE = _Kind("0, 1, 2 or 3", lambda value: _is_number(value, 0) and value in ZERO_STAGES)
_DEVICE = _Kind('"cpu" or "none"', lambda value: value in ("cpu", "none"))  # NVMe needs a compiler

# Only these pass: DeepSpeed ignores keys that it does not know, and some that it knows call out or compile.
_KEYS = {
    "bf16.enabled": _SWITCH,
    "gradient_accumulation_steps": _COUNT,
    "gradient_clipping": _Kind("a number from 0", lambda value: _is_number(value, 0, whole=False)),
    "prescale_gradients": _SWITCH,
    "steps_per_print": _COUNT,
    "wall_clock_breakdown": _SWITCH,
    "zero_allow_untested_optimizer": _SWITCH,
    "zero_force_ds_cpu_optimizer": _off("that optimiser needs a compiler"),
    "zero_optimization.stage": _STAGE,
    "zero_optimization.allgather_bucket_size": _COUNT,
    "zero_optimization.allgather_partitions": _SWITCH,
    "zero_optimization.contiguous_gradients": _SWITCH,
    "zero_optimization.offload_optimizer.device": _DEVICE,
    "zero_optimization.offload_optimizer.pin_memory": _SWITCH,
    "zero_optimization.offload_param.device": _DEVICE,
    "zero_optimization.offload_param.pin_memory": _SWITCH,
    "zero_optimization.overlap_comm": _SWITCH,
    "zero_optimization.reduce_bucket_size": _COUNT,
    "zero_optimization.reduce_scatter": _SWITCH,
    "zero_optimization.round_robin_gradients": _off("checkpoints would mix up Adam's state"),
    "zero_optimization.stage3_gather_16bit_weights_on_model_save": _SWITCH,
    "zero_optimization.stage3_max_live_parameters": _LIMIT,
    "zero_optimization.stage3_max_reuse_distance": _LIMIT,
    "zero_optimization.stage3_param_persistence_threshold": _LIMIT,
    "zero_optimization.stage3_prefetch_bucket_size": _LIMIT,
    "zero_optimization.sub_group_size": _COUNT,
}
_INSTEAD = {
    **dict.fromkeys(("optimizer", "scheduler"), "remove it, and use --preset and --learning-rate"),
    **dict.fromkeys(("train_batch_size", "train_micro_batch_size_per_gpu"), 'use "auto" and --batch-size'),
    **dict.fromkeys(("fp16", "amp", "torch_autocast"), "use --precision bf16"),
    **dict.fromkeys(("wandb", "comet", "tensorboard", "csv_monitor"), "remove it, as metrics go to MLflow"),
    "flops_profiler": "use wall_clock_breakdown",
}


@dataclass(frozen=True)
class Execution:
    zero_stage: int = 0
    precision: str = "fp32"
    """With bf16 the arithmetic is autocast; parameters, gradients and Adam stay in fp32."""
    passes: int = 1
    """How many parts a step's batch is split into, whose gradients add up."""
    deepspeed: dict[str, Any] = field(default_factory=dict)
    """The rest of the user's JSON."""

    @classmethod
    def parse(
        cls, zero_stage: int | None, precision: str | None, passes: int | None, json_file: str | None
    ) -> "Execution":
        """From --zero-stage, --precision, --accumulate and --deepspeed, each `None` if not given."""
        if zero_stage not in (None, *ZERO_STAGES):
            raise LipsyncError(f"--zero-stage must be {_STAGE.wanted}, not {zero_stage}")
        if precision not in (None, *PRECISIONS):
            raise LipsyncError(f"--precision must be fp32 or bf16, not {precision}")
        if passes is not None and passes < 1:
            raise LipsyncError(f"--accumulate must be at least 1, not {passes}")
        settings = {} if json_file is None else _read(json_file)

        def agreed(flag: str, given: Any, key: str, meaning: Callable[[Any], Any], default: Any) -> Any:
            if key not in settings:
                return default if given is None else given
            written = settings.pop(key)
            if given not in (None, meaning(written)):
                raise LipsyncError(
                    f"{json_file}: {key} is {json.dumps(written)}, but {flag} is {given}; "
                    'leave out the flag, or use "auto"'
                )
            return meaning(written)

        stage = agreed("--zero-stage", zero_stage, "zero_optimization.stage", int, cls.zero_stage)
        kind = agreed("--precision", precision, "bf16.enabled", lambda on: PRECISIONS[on], cls.precision)
        parts = agreed("--accumulate", passes, "gradient_accumulation_steps", int, cls.passes)
        if idle := [key for key in settings if _least_stage(key) > stage]:
            raise LipsyncError(
                f"{json_file}: ZeRO stage {stage} would ignore {', '.join(idle)}; "
                f"remove {'them' if idle[1:] else 'it'}, or use stage {max(map(_least_stage, idle))}"
            )
        return cls(stage, kind, parts, _nested(settings))

    def autocast(self, device: torch.device) -> AbstractContextManager[Any]:
        # No cache of cast weights: they are updated within this context.
        return torch.autocast(device.type, torch.bfloat16, self.precision == "bf16", cache_enabled=False)

    def deciding(self) -> dict[str, Any]:
        """The settings that change what is learnt, and so may not change when a run resumes."""
        clipping = float(self.deepspeed.get("gradient_clipping", 0))
        return {"precision": self.precision, "gradient_clipping": clipping}


def _read(json_file: str) -> dict[str, Any]:
    """What the file sets, by dotted key."""
    text = storage.read_text(json_file)
    try:
        config = json.loads(text, object_pairs_hook=_without_repeats)
        if not isinstance(config, dict):
            raise LipsyncError('not a JSON object, such as {"zero_optimization": {"stage": 2}}')
        return dict(_settings(config))
    except (ValueError, RecursionError) as error:
        raise LipsyncError(f"{json_file}: not JSON ({error})") from error
    except LipsyncError as error:
        raise LipsyncError(f"{json_file}: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, times in Counter(name for name, _ in pairs).items():
        if times > 1:
            raise LipsyncError(f"{json.dumps(name)} is set {times} times; keep one")
    return dict(pairs)


def _settings(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        key = prefix + name
        if key in _INSTEAD:
            if not _asks_nothing(value):
                raise LipsyncError(f"{key} cannot be set here; {_INSTEAD[key]}")
        elif key in _KEYS:
            if value == "auto":
                continue
            if not _KEYS[key].fits(value):
                raise LipsyncError(f"{key} must be {_KEYS[key].wanted}, not {json.dumps(value)}")
            yield key, value
        elif any(known.startswith(f"{key}.") for known in _KEYS):
            if not isinstance(value, dict):
                raise LipsyncError(f"{key} must be an object, not {json.dumps(value)}")
            settings = list(_settings(value, f"{key}."))
            if value.get("device") != "none":  # an offload that is off suits any stage
                yield from settings
        else:
            raise LipsyncError(f"{json.dumps(key)} is not a supported key; {_advice(prefix, name)}")


def _asks_nothing(value: Any) -> bool:
    """Hugging Face's files leave to the trainer what they call "auto"."""
    return value == "auto" or (isinstance(value, dict) and value.get("enabled") in (False, "auto"))


def _advice(prefix: str, name: str) -> str:
    beside = {key.removeprefix(prefix).split(".")[0] for key in _KEYS if key.startswith(prefix)}
    if meant := get_close_matches(name, beside, n=1, cutoff=0.8):
        return f"did you mean {meant[0]}?"
    return f"remove it, or use one of {', '.join(sorted(beside))}"


def _least_stage(key: str) -> int:
    if any(mark in key for mark in ("stage3_", "offload_param", "sub_group_size")):
        return 3
    return 1 if key.startswith("zero_optimization.") else 0


def _nested(settings: dict[str, Any]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for key, value in settings.items():
        *sections, name = key.split(".")
        place = config
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = value
    return config
