"""The three kinds of failure, which are never confused.

- Bad input is a `LipsyncError`. Its cause is named, and it is not retried.
- A resource that was lost, such as memory, a server or a worker, is a `LostResource`. It is retried.
- A bug of ours is an `InternalError`. Its traceback is logged, and the next run tries the input again.
"""

import logging
import os
import re
import traceback

from pipelines.utils.redaction import redact

# Torch, OpenCV and LiteRT say so only in their messages.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|insufficient memory|bad_alloc", re.IGNORECASE
)

_log = logging.getLogger(__name__)


class LipsyncError(Exception):
    """An error that the user can put right. The message is one line that names the cause.

    The input is at fault, unless the error is a `LostResource` or an `InternalError`.
    """

    trace = ""
    """The traceback, if the error happened in another process."""

    def __str__(self) -> str:
        return redact(super().__str__())


class UnusableFile(LipsyncError):
    """A file that cannot be used. `reason` is a short label that can be counted, and `detail` adds to it."""

    def __init__(self, path: str, reason: str, detail: str = "") -> None:
        path, detail = redact(path), redact(detail)
        super().__init__(path, reason, detail)
        self.path, self.reason, self.detail = path, reason, detail

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}" + (f" ({self.detail})" if self.detail else "")


class LostResource(LipsyncError):
    """Memory, a disk, a server or a worker failed. The same input may succeed when it is tried again."""


class InternalError(LipsyncError):
    """A bug of ours, as a worker reports it. The input is not to blame."""


def classify_error(error: Exception) -> LipsyncError:
    """Turn any error into one of the three kinds, which can be sent to another process with its traceback."""
    if isinstance(error, LipsyncError):
        result = error
    elif isinstance(error, OSError | MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        result = LostResource(one_line(error))
    else:
        result = InternalError(f"a bug in lipsync: {one_line(error)}")
    result.trace = result.trace or redact("".join(traceback.format_exception(error)).rstrip())
    return result


def log_traceback(error: LipsyncError, subject: str) -> None:
    """Log an error's traceback. That of a bug is always shown, and any other only under `--verbose`."""
    if error.trace:
        level = logging.ERROR if isinstance(error, InternalError) else logging.DEBUG
        _log.log(level, "%s failed here:\n%s", redact(subject), error.trace)


def storable_text(text: str) -> str:
    """Return text that is safe to store: non-UTF-8 bytes of file names are escaped, and URLs redacted."""
    return redact(os.fsencode(text).decode(errors="backslashreplace"))


def one_line(error: BaseException) -> str:
    """Describe an error in one line, for a terminal or a table."""
    error = getattr(error, "cause", None) or error  # Ray wraps a worker's error in its traceback
    if isinstance(error, OSError) and error.filename and error.strerror:
        return redact(f"{error.filename}: {error.strerror}")
    text = redact(" ".join(str(error).strip().split("\n\n")[0].split()))
    return text if isinstance(error, LipsyncError) else f"{type(error).__name__}: {text}".removesuffix(": ")
