"""Telling lipsync's own outputs, which a dub replaces, from all other files, which it leaves alone."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipelines import storage
from pipelines.dubbing.options import report_location
from pipelines.errors import UnusableFile
from pipelines.media.container import open_media
from pipelines.media.inventory import tags_of

SYNTHETIC_MARK = "Synthetic: "
"""The comment tag of every output begins with this."""

_LARGEST_REPORT = 2**26


def refuse_foreign_output(location: str) -> None:
    """Refuse a video or sound file that lipsync did not write, or that was changed since."""
    if not (size := _size_of(location)):
        return
    stated_size = (_own_report(report_location(location)) or {}).get("output_bytes")
    if not _has_our_mark(location) or stated_size not in (None, size):
        raise _foreign(location)


def refuse_foreign_report(location: str) -> None:
    if _size_of(location) and not _own_report(location):
        raise _foreign(location)


def _foreign(location: str) -> UnusableFile:
    return UnusableFile(
        location, "was not written by lipsync, or was edited", "choose another name, or give --overwrite"
    )


def _size_of(location: str) -> int:
    """An empty file has nothing to lose, and counts as none."""
    return storage.size_in(storage.stamp(location)) if storage.exists(location) else 0


@storage.retried
def _has_our_mark(location: str) -> bool:
    with (
        suppress(UnusableFile),
        storage.open_file(location, block_size=2**18) as file,
        open_media(Path(storage.name_of(location)), file) as media,
    ):
        comment = tags_of(media).get("comment", "")
        # An editor that encodes a dub again may keep its comment, but names its encoder, which we do not.
        encoded_again = any(
            name.lower() == "encoder" for stream in media.streams.video for name in stream.metadata
        )
        return comment.startswith(SYNTHETIC_MARK) and "lipsync" in comment and not encoded_again
    return False


def _own_report(location: str) -> dict[str, Any] | None:
    if 0 < _size_of(location) < _LARGEST_REPORT:
        with suppress(ValueError):
            content = json.loads(storage.read_bytes(location))
            if isinstance(content, dict) and {"model", "frames", "frames_dubbed"} <= content.keys():
                return content
    return None
