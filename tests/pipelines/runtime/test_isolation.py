import os
import pickle
import signal
from functools import partial
from importlib import import_module

import pytest

from pipelines.errors import InternalError, LipsyncError, LostResource
from pipelines.runtime.isolation import IsolatedProcess, ProcessCrashed


@pytest.fixture
def python():
    """Runs statements in the child."""
    isolated = IsolatedProcess(pickle.dumps(partial(import_module, "builtins")), time_limit=1)
    yield lambda code: isolated.call("eval", code, {})
    isolated.stop()


PID = "__import__('os').getpid()"


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ("__import__('ctypes').string_at(0)", ProcessCrashed, r"crashed .*Segmentation fault"),
        ("__import__('ctypes').PyDLL(None).pause()", ProcessCrashed, "no progress for 1 s"),
        ("__import__('signal').raise_signal(9)", LostResource, "killed 3 times"),
        ("bytes(2**60)", LostResource, "MemoryError"),
        ("1 / 0", InternalError, "ZeroDivisionError"),
    ],
)
def test_a_fault_costs_one_call_and_says_whose_it_is(fault, kind, message, python):
    before = python(PID)
    with pytest.raises(kind, match=message):
        python(fault)
    assert python(PID) != before
    with pytest.raises(ProcessLookupError):
        os.kill(before, 0)


def test_an_input_is_blamed_only_for_a_second_crash_or_freeze(python, tmp_path):
    with pytest.raises(LipsyncError, match="Abort"):
        python(f"print(file=open('{tmp_path}/tries', 'a'), flush=True), __import__('os').abort()")
    assert (tmp_path / "tries").read_text() == "\n\n"
    for accident in (signal.SIGKILL, signal.SIGSTOP):
        os.kill(python(PID), accident)
        assert python("1 + 1") == 2


def test_work_that_goes_on_has_no_time_limit(python):
    step = "__import__('time').sleep(0.05), __import__('pipelines').utils.progress.heartbeat()"
    assert len(python(f"[({step}) for _ in range(40)]")) == 40
