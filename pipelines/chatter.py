"""Keeping the libraries' own messages off the terminal unless they are asked for."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

VARIABLE = "LIPSYNC_VERBOSE"


def wanted() -> bool:
    return os.environ.get(VARIABLE, "") not in ("", "0")


def quieten_ray() -> None:
    """Call after importing Ray Data or Ray Train, which set up loggers of their own."""
    if not wanted():
        for name in ("ray.data", "ray.train"):
            logging.getLogger(name).setLevel(logging.CRITICAL)


@contextmanager
def muted() -> Iterator[None]:
    """Drop what is written to standard error, by native code too."""
    if wanted():
        yield
        return
    sys.stderr.flush()
    real = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(real, 2)
        os.close(real)
