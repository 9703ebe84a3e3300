"""Keeping the libraries' own messages off the terminal unless they are asked for."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

VARIABLE = "LIPSYNC_VERBOSE"


def wanted() -> bool:
    return os.environ.get(VARIABLE, "") not in ("", "0")


def quieten_ray() -> None:
    """Call after importing Ray Train, which sets up loggers of its own."""
    if not wanted():
        for name in ("ray.data", "ray.train"):
            logging.getLogger(name).setLevel(logging.CRITICAL)


@contextmanager
def muted() -> Iterator[None]:
    """Drop what native code and child processes write to standard error. Python's still shows."""
    if wanted():
        yield
        return
    sys.stderr.flush()
    with (
        open(os.dup(2), "w", buffering=1, errors="backslashreplace") as real,
        open(os.devnull, "wb") as nowhere,
    ):
        os.dup2(nowhere.fileno(), 2)
        try:
            with redirect_stderr(real if sys.stderr is sys.__stderr__ else sys.stderr):
                yield
        finally:
            os.dup2(real.fileno(), 2)
