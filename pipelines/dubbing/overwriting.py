"""Telling lipsync's own outputs, which a dub replaces, from all other files, which it leaves alone."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipelines import storage
from pipelines.errors import UnusableFile
from pipelines.media.container import open_media
from pipelines.media.inventory import tags_of
from pipelines.media.seal import SEAL_BYTES, seal_for

SYNTHETIC = "Synthetic: lips redrawn by lipsync"
"""The comment tag of every video begins with this."""

_LARGEST_REPORT = 2**26


def refuse_foreign_output(location: str, report: str | None = None) -> None:
    """Refuse a video or a sound file that lipsync did not write, or that was changed since.

    Videos of 0.7.0 have no seal. They are known by their comment, and by a `report` of that release.
    """
    if not (size := _size_of(location)) or _is_sealed(location, size):
        return
    earlier_report = _own_report(report) if report else None
    if not earlier_report or "not_carried" in earlier_report or not _has_our_comment(location):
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
    return storage.size_from_stamp(storage.stamp(location)) if storage.exists(location) else 0


@storage.with_retries
def _is_sealed(location: str, size: int) -> bool:
    with storage.open_file(location, block_size=2**16) as file:
        file.seek(max(size - SEAL_BYTES, 0))
        return file.read() == seal_for(size)


@storage.with_retries
def _has_our_comment(location: str) -> bool:
    with (
        suppress(UnusableFile),
        storage.open_file(location, block_size=2**18) as file,
        open_media(Path(storage.name_of(location)), file) as media,
    ):
        # An editor that encodes a dub again may keep its comment, but names its encoder, which we do not.
        names = {name.lower() for stream in media.streams.video for name in stream.metadata}
        return tags_of(media).get("comment", "").startswith(SYNTHETIC) and "encoder" not in names
    return False


def _own_report(location: str) -> dict[str, Any] | None:
    if 0 < _size_of(location) < _LARGEST_REPORT:
        with suppress(ValueError):
            content = json.loads(storage.read_bytes(location))
            if isinstance(content, dict) and {"model", "frames", "frames_dubbed"} <= content.keys():
                return content
    return None
