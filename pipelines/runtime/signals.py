"""Putting off an interruption until the work is safe."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
SECONDS_TO_CLEAR_UP = 5
"""A second signal within this time is impatience, or the same one sent to the whole process group."""


def on_interrupt(handler: Callable[..., None]) -> dict[signal.Signals, Any]:
    """Returns the handlers that it replaces. A signal that is ignored, as under `nohup`, stays so."""
    heeded = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    return {number: signal.signal(number, handler) for number in heeded}


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], bool]]:
    """Tells whether a signal has come. Only a later one raises `KeyboardInterrupt`."""
    arrivals: list[float] = []

    def note(*_: object) -> None:
        arrivals.append(time.monotonic())
        if arrivals[-1] - arrivals[0] > SECONDS_TO_CLEAR_UP:
            raise KeyboardInterrupt

    before = on_interrupt(note) if threading.current_thread() is threading.main_thread() else {}
    try:
        yield lambda: bool(arrivals)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
