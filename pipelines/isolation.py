"""Keeping a decoder in a process of its own, so that a file that hangs or crashes it costs one call."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Connection, Pipe
from typing import Any

from pipelines import progress
from pipelines.errors import LipsyncError, one_line
from pipelines.workers import ATTEMPTS

_ALIVE, _DONE, _REFUSED, _BROKEN = range(4)
_KILLED_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM)


class Isolated:
    """An object in a child process, which is replaced when it dies."""

    def __init__(self, pickled_maker: bytes, time_limit: float) -> None:
        """A call may go `time_limit` seconds without a `progress.pulse`. Only the child unpickles."""
        self._maker, self._time_limit = pickled_maker, time_limit
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, method: str, *arguments: object) -> Any:
        """Any failure is a `LipsyncError`. Only a child that was killed from outside gets another try."""
        for _ in range(ATTEMPTS):
            try:
                self.start()
                self._pipe.send((method, arguments))
                return self._reply(self._time_limit)
            except (EOFError, ConnectionError):
                status = self.stop(patience=5)
            if status not in _KILLED_FROM_OUTSIDE:
                cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
                raise LipsyncError(f"it crashed the process that read it ({cause})")
        raise LipsyncError(f"its process was killed {ATTEMPTS} times, probably for want of memory")

    def start(self) -> None:
        if self._process:
            return
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self._pipe.send((self._maker, self._time_limit))
        self._reply(None)

    def stop(self, patience: float = 0) -> int:
        """Returns the child's exit status."""
        process, self._process = self._process, None
        if not process:
            return 0
        self._pipe.close()
        try:
            return process.wait(patience)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()

    def _reply(self, time_limit: float | None) -> Any:
        while self._pipe.poll(time_limit):
            kind, content = self._pipe.recv()
            if kind == _DONE:
                return content
            if kind == _BROKEN:  # such as an error of CUDA, after which a process is of no use
                self.stop()
            if kind != _ALIVE:
                raise LipsyncError(content)
        self.stop()
        raise LipsyncError(f"it made no progress for {time_limit:g} s, and was stopped")


def _serve(pipe: Connection) -> None:
    maker, time_limit = pipe.recv()
    lock, last_pulse = threading.Lock(), 0.0

    def pulse() -> None:
        nonlocal last_pulse
        with lock:
            if time.monotonic() - last_pulse > min(time_limit / 10, 1):
                last_pulse = time.monotonic()
                signal.alarm(round(2 * time_limit) + 10)  # ends a hang that has outlived the parent
                pipe.send((_ALIVE, None))

    try:
        target = pickle.loads(maker)()
        progress.watchers.append(pulse)
        reply: tuple[int, object] = _DONE, None
        while True:
            signal.alarm(0)
            pipe.send(reply)
            method, arguments = pipe.recv()
            last_pulse = 0.0
            pulse()
            try:
                reply = _DONE, getattr(target, method)(*arguments)
            except LipsyncError as error:
                reply = _REFUSED, one_line(error)
    except (EOFError, BrokenPipeError):
        return
    except Exception as error:
        pipe.send((_BROKEN, one_line(error)))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
