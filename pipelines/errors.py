"""The errors that users are meant to read."""

import os


class LipsyncError(Exception):
    """Something the user can put right. The message is one line that names the cause."""


class UnusableFile(LipsyncError):
    """A file that cannot be used. `reason` is a short, countable label; `detail` is particular."""

    def __init__(self, path: str, reason: str, detail: str = "") -> None:
        super().__init__(path, reason, detail)
        self.path, self.reason, self.detail = path, reason, detail

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}" + (f" ({self.detail})" if self.detail else "")


def storable(text: str) -> str:
    """With the bytes of a file's name that are not UTF-8 spelt out."""
    return os.fsencode(text).decode(errors="backslashreplace")


def one_line(error: BaseException) -> str:
    """An error as a line for a terminal or a table."""
    error = getattr(error, "cause", None) or error  # Ray wraps a worker's error in its traceback
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    text = " ".join(str(error).strip().split("\n\n")[0].split())
    return text if isinstance(error, LipsyncError) else f"{type(error).__name__}: {text}"
