"""What reaches the terminal: lipsync's log, and the libraries' own messages if they are asked for."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO, cast

from tqdm import tqdm

from pipelines.utils.redaction import RedactingStream

VERBOSE_VARIABLE = "LIPSYNC_VERBOSE"


def is_verbose() -> bool:
    """Return whether the user has asked for tracebacks and for what the libraries print."""
    return os.environ.get(VERBOSE_VARIABLE, "") not in ("", "0")


@contextmanager
def terminal_output() -> Iterator[None]:
    """Set up a command's output: lipsync's log goes to standard error, and nothing printed holds a secret."""
    log = logging.getLogger("pipelines")
    handler = _StandardError()
    log.setLevel(logging.DEBUG if is_verbose() else logging.WARNING)
    log.propagate = False  # libraries give the root logger handlers of their own
    log.addHandler(handler)
    try:
        with redirect_stdout(_redacting(sys.stdout)), redirect_stderr(_redacting(sys.stderr)):
            yield
    finally:
        log.removeHandler(handler)
        log.propagate = True


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)  # it keeps clear of a progress bar


def _redacting(stream: TextIO) -> TextIO:
    return cast(TextIO, RedactingStream(stream))


def quieten_ray() -> None:
    """Silence Ray's loggers. Call this after importing Ray Train, which sets them up."""
    if not is_verbose():
        for name in ("ray.data", "ray.train"):
            logging.getLogger(name).setLevel(logging.CRITICAL)


@contextmanager
def mute_native_stderr() -> Iterator[None]:
    """Drop what native code and child processes write to standard error. Python's still shows."""
    if is_verbose():
        yield
        return
    sys.stderr.flush()
    with (
        open(os.dup(2), "w", buffering=1, errors="backslashreplace") as real,
        open(os.devnull, "wb") as nowhere,
    ):
        os.dup2(nowhere.fileno(), 2)
        try:
            is_real_stderr = getattr(sys.stderr, "stream", sys.stderr) is sys.__stderr__
            with redirect_stderr(_redacting(real) if is_real_stderr else sys.stderr):
                yield
        finally:
            os.dup2(real.fileno(), 2)
