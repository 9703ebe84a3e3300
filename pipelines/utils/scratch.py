"""Temporary folders that do not pile up when the processes that use them are killed.

A process holds a lock on a file in each of its folders. A folder whose lock is free has lost its process.
"""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "lipsync-scratch-"
_LOCK = "in-use"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Give a folder that is removed afterwards. Those of killed processes are removed first."""
    remove_abandoned_scratch()
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name,
        Path(name, "new").open("w") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        Path(lock.name).rename(Path(name, _LOCK))  # only now, or it could be seen unlocked
        yield Path(name)


@contextmanager
def temporary_files_beside(path: Path) -> Iterator[None]:
    """Put this process's temporary files in the folder that holds `path`.

    An isolated process uses this to keep its files in its worker's folder, which is removed even if the
    isolated process is killed.
    """
    usual, tempfile.tempdir = tempfile.tempdir, str(path.parent)
    try:
        yield
    finally:
        tempfile.tempdir = usual


def remove_abandoned_scratch() -> None:
    """Remove the temporary folders of processes that have been killed."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), (path / _LOCK).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path)
