"""Handling Ctrl-C, SIGTERM and SIGHUP so that work can be saved first."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
SECONDS_TO_CLEAR_UP = 5
"""A second signal within this time is ignored. It is often the same one, sent to the whole process group."""


def on_interrupt(handler: Callable[..., None]) -> dict[signal.Signals, Any]:
    """Install a handler for those signals, and return the handlers that it replaces.

    A signal that is ignored, as under `nohup`, stays ignored.
    """
    handled = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    return {number: signal.signal(number, handler) for number in handled}


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], bool]]:
    """Give a function that tells whether a signal has arrived, instead of being interrupted by it.

    A second signal, more than `SECONDS_TO_CLEAR_UP` after the first, raises `KeyboardInterrupt`.
    """
    arrivals: list[float] = []

    def note(*_: object) -> None:
        arrivals.append(time.monotonic())
        if arrivals[-1] - arrivals[0] > SECONDS_TO_CLEAR_UP:
            raise KeyboardInterrupt

    replaced = on_interrupt(note) if threading.current_thread() is threading.main_thread() else {}
    try:
        yield lambda: bool(arrivals)
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)
