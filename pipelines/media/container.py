"""Opening users' media files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import cv2
from av.container import InputContainer

from pipelines.errors import UnusableFile


def thread_budget() -> int:
    """Threads for a codec: all cores, or as many as a Ray worker has limited OpenCV to."""
    return min(cv2.getNumThreads(), 16)


@contextmanager
def open_media(path: Path) -> Iterator[InputContainer]:
    # A playlist under a video's name must not make the decoder fetch addresses,
    # and a `%d` in a picture's name is not a pattern.
    options = {"protocol_whitelist": "file", "pattern_type": "none"}
    try:
        container = av.open(str(path.absolute()), container_options=options, metadata_errors="replace")
    except (av.FFmpegError, OSError) as error:
        raise UnusableFile(str(path), "not readable as video or sound", error.strerror or "") from error
    with container:
        yield container
