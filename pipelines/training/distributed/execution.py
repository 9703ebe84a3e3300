"""How DeepSpeed carries out a step, as the flags and the user's DeepSpeed JSON ask.

Only the keys listed here are accepted from the JSON. DeepSpeed would silently ignore a misspelt key, and some
that it knows make it call out or compile code.
"""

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

ZERO_STAGES = (0, 1, 2, 3)
PRECISIONS = ("fp32", "bf16")


class _Rule(NamedTuple):
    """The values that a key may have."""

    description: str
    allows: Callable[[Any], bool]


def _is_number(value: Any, minimum: int, whole: bool = True) -> bool:
    return type(value) in (int, float) and minimum <= value < math.inf and not (whole and value % 1)


def _always_off(reason: str) -> _Rule:
    return _Rule(f"false ({reason})", lambda value: value is False)


_SWITCH = _Rule("true or false", lambda value: isinstance(value, bool))
_COUNT = _Rule("a whole number from 1", lambda value: _is_number(value, 1))
_LIMIT = _Rule("a whole number from 0", lambda value: _is_number(value, 0))
_STAGE = _Rule("0, 1, 2 or 3", lambda value: _is_number(value, 0) and value in ZERO_STAGES)
_DEVICE = _Rule('"cpu" or "none"', lambda value: value in ("cpu", "none"))  # NVMe needs a compiler

_RULES = {
    "bf16.enabled": _SWITCH,
    "gradient_accumulation_steps": _COUNT,
    "gradient_clipping": _Rule("a number from 0", lambda value: _is_number(value, 0, whole=False)),
    "prescale_gradients": _SWITCH,
    "steps_per_print": _COUNT,
    "wall_clock_breakdown": _SWITCH,
    "zero_allow_untested_optimizer": _SWITCH,
    "zero_force_ds_cpu_optimizer": _always_off("that optimiser needs a compiler"),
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
    "zero_optimization.round_robin_gradients": _always_off("checkpoints would mix up Adam's state"),
    "zero_optimization.stage3_gather_16bit_weights_on_model_save": _SWITCH,
    "zero_optimization.stage3_max_live_parameters": _LIMIT,
    "zero_optimization.stage3_max_reuse_distance": _LIMIT,
    "zero_optimization.stage3_param_persistence_threshold": _LIMIT,
    "zero_optimization.stage3_prefetch_bucket_size": _LIMIT,
    "zero_optimization.sub_group_size": _COUNT,
}
# Keys that lipsync decides itself, each with what the user should do instead.
_RESERVED = {
    **dict.fromkeys(("optimizer", "scheduler"), "remove it, and use --preset and --learning-rate"),
    **dict.fromkeys(("train_batch_size", "train_micro_batch_size_per_gpu"), 'use "auto" and --batch-size'),
    **dict.fromkeys(("fp16", "amp", "torch_autocast"), "use --precision bf16"),
    **dict.fromkeys(("wandb", "comet", "tensorboard", "csv_monitor"), "remove it, as metrics go to MLflow"),
    "flops_profiler": "use wall_clock_breakdown",
}


@dataclass(frozen=True)
class ExecutionConfig:
    """The ZeRO stage, the precision and the gradient accumulation, with the rest of the user's JSON."""

    zero_stage: int = 0
    precision: str = "fp32"
    """With bf16 the arithmetic is autocast, while parameters, gradients and Adam stay in fp32."""
    accumulation_steps: int = 1
    deepspeed: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(
        cls, zero_stage: int | None, precision: str | None, accumulate: int | None, json_file: str | None
    ) -> "ExecutionConfig":
        """Check and merge --zero-stage, --precision, --accumulate and --deepspeed. Each may be None."""
        if zero_stage not in (None, *ZERO_STAGES):
            raise LipsyncError(f"--zero-stage must be {_STAGE.description}, not {zero_stage}")
        if precision not in (None, *PRECISIONS):
            raise LipsyncError(f"--precision must be fp32 or bf16, not {precision}")
        if accumulate is not None and accumulate < 1:
            raise LipsyncError(f"--accumulate must be at least 1, not {accumulate}")
        settings = {} if json_file is None else _read_settings(json_file)

        def merge(flag: str, given: Any, key: str, convert: Callable[[Any], Any]) -> Any:
            """Take a key out of the settings, and return the value on which it and its flag agree."""
            if key not in settings:
                return given
            written = settings.pop(key)
            if given not in (None, convert(written)):
                raise LipsyncError(
                    f"{json_file}: {key} is {json.dumps(written)}, but {flag} is {given}; "
                    'leave out the flag, or use "auto"'
                )
            return convert(written)

        stage = merge("--zero-stage", zero_stage, "zero_optimization.stage", int) or cls.zero_stage
        precision = merge("--precision", precision, "bf16.enabled", lambda on: "bf16" if on else "fp32")
        accumulate = merge("--accumulate", accumulate, "gradient_accumulation_steps", int)
        if ignored := [key for key in settings if _min_stage(key) > stage]:
            raise LipsyncError(
                f"{json_file}: ZeRO stage {stage} would ignore {', '.join(ignored)}; "
                f"remove {'them' if len(ignored) > 1 else 'it'}, or use stage {max(map(_min_stage, ignored))}"
            )
        return cls(stage, precision or cls.precision, accumulate or cls.accumulation_steps, _nest(settings))

    def autocast(self, device: torch.device) -> AbstractContextManager[Any]:
        """Return the context in which a step computes at this precision."""
        # Cast weights are not cached, because the weights are updated within this context.
        return torch.autocast(device.type, torch.bfloat16, self.precision == "bf16", cache_enabled=False)

    def settings(self) -> dict[str, Any]:
        """Return the settings that change what is learnt, under their names in a run's record."""
        clipping = float(self.deepspeed.get("gradient_clipping", 0))
        return {"--precision": self.precision, "gradient_clipping": clipping}


def _read_settings(json_file: str) -> dict[str, Any]:
    """Return what a DeepSpeed JSON sets, by dotted key."""
    text = storage.read_text(json_file)
    try:
        config = json.loads(text, object_pairs_hook=_dict_without_repeats)
        if not isinstance(config, dict):
            raise LipsyncError('not a JSON object, such as {"zero_optimization": {"stage": 2}}')
        return dict(_check_section(config))
    except (ValueError, RecursionError) as error:
        raise LipsyncError(f"{json_file}: not JSON ({error})") from error
    except LipsyncError as error:
        raise LipsyncError(f"{json_file}: {error}") from None


def _dict_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, times in Counter(name for name, _ in pairs).items():
        if times > 1:
            raise LipsyncError(f"{json.dumps(name)} is set {times} times; keep one")
    return dict(pairs)


def _check_section(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key with its value. Hugging Face's "auto" leaves a key to us, and so is skipped."""
    for name, value in section.items():
        key = prefix + name
        if key in _RESERVED:
            is_off = isinstance(value, dict) and value.get("enabled") in (False, "auto")
            if value != "auto" and not is_off:
                raise LipsyncError(f"{key} cannot be set here; {_RESERVED[key]}")
        elif key in _RULES:
            if value == "auto":
                continue
            if not _RULES[key].allows(value):
                raise LipsyncError(f"{key} must be {_RULES[key].description}, not {json.dumps(value)}")
            yield key, value
        elif any(known.startswith(f"{key}.") for known in _RULES):
            if not isinstance(value, dict):
                raise LipsyncError(f"{key} must be an object, not {json.dumps(value)}")
            settings = list(_check_section(value, f"{key}."))
            if value.get("device") != "none":  # an offload that is off suits any stage
                yield from settings
        else:
            raise LipsyncError(f"{json.dumps(key)} is not a supported key; {_suggest_key(prefix, name)}")


def _suggest_key(prefix: str, name: str) -> str:
    siblings = {key.removeprefix(prefix).split(".")[0] for key in _RULES if key.startswith(prefix)}
    if matches := get_close_matches(name, siblings, n=1, cutoff=0.8):
        return f"did you mean {matches[0]}?"
    return f"remove it, or use one of {', '.join(sorted(siblings))}"


def _min_stage(key: str) -> int:
    """Return the lowest ZeRO stage at which a key has any effect."""
    if any(part in key for part in ("stage3_", "offload_param", "sub_group_size")):
        return 3
    return 1 if key.startswith("zero_optimization.") else 0


def _nest(settings: dict[str, Any]) -> dict[str, Any]:
    """Turn dotted keys back into nested objects."""
    config: dict[str, Any] = {}
    for key, value in settings.items():
        *parents, name = key.split(".")
        section = config
        for parent in parents:
            section = section.setdefault(parent, {})
        section[name] = value
    return config
