import os
import pickle
import signal
from functools import partial
from importlib import import_module

import pytest

from pipelines.errors import LipsyncError
from pipelines.isolation import Isolated


@pytest.fixture
def python():
    """Runs statements in the child."""
    isolated = Isolated(pickle.dumps(partial(import_module, "builtins")), time_limit=1)
    yield lambda code: isolated.call("eval", code, {})
    isolated.stop()


PID = "__import__('os').getpid()"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("__import__('ctypes').string_at(0)", r"crashed .*Segmentation fault"),
        ("__import__('ctypes').PyDLL(None).pause()", "no progress for 1 s"),
        ("__import__('signal').raise_signal(9)", "killed 3 times"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_fault_costs_one_call(fault, message, python):
    before = python(PID)
    with pytest.raises(LipsyncError, match=message):
        python(fault)
    assert python(PID) != before
    with pytest.raises(ProcessLookupError):
        os.kill(before, 0)


def test_a_crash_is_not_tried_again_and_a_kill_is(python, tmp_path):
    with pytest.raises(LipsyncError, match="Abort"):
        python(f"print(file=open('{tmp_path}/tries', 'a'), flush=True), __import__('os').abort()")
    assert (tmp_path / "tries").read_text() == "\n"
    os.kill(python(PID), signal.SIGKILL)
    assert python("1 + 1") == 2


def test_work_that_goes_on_has_no_time_limit(python):
    step = "__import__('time').sleep(0.05), __import__('pipelines').progress.pulse()"
    assert len(python(f"[({step}) for _ in range(40)]")) == 40
