"""Telling lipsync's own outputs, which a dub may replace, from all other files, which it leaves alone.

Our videos and audio files end with a marker that states their size, so an edited copy no longer counts as
ours. Our reports are recognised by their keys. An empty file has nothing to lose, and may be replaced.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipelines import storage
from pipelines.dubbing.options import Location, Options, report_location
from pipelines.errors import UnusableFile
from pipelines.media.container import open_media
from pipelines.media.metadata import END_MARKER_BYTES, end_marker, read_tags

SYNTHETIC_COMMENT = "Synthetic: lips redrawn by lipsync"
"""The comment tag of every dubbed video begins with this."""

_MAX_REPORT_BYTES = 2**26


def video_locations(outfile: Location, options: Options) -> list[str]:
    """Return the locations of the videos that a dub writes: `outfile`, and the comparison if there is one."""
    return [os.fspath(location) for location in (outfile, options.compare) if location]


def refuse_foreign_dub_files(outfile: Location, options: Options) -> None:
    """Refuse a dub whose videos or report would replace someone else's file, unless told to overwrite."""
    if options.overwrite:
        return
    report = report_location(outfile)
    for location in video_locations(outfile, options):
        refuse_foreign_output(location, report)
    if _size_or_zero(report) and not is_our_report(report):
        raise _foreign_file_error(report)


def refuse_foreign_output(location: str, report: str | None = None) -> None:
    """Refuse to replace a video or audio file that lipsync did not write, or that was edited since.

    `report` is the location of the video's report, by which a video of release 0.7.0 is recognised.
    """
    size = _size_or_zero(location)
    if size and not _has_end_marker(location, size) and not _is_dub_of_0_7_0(location, report):
        raise _foreign_file_error(location)


def is_our_report(location: str) -> bool:
    """Return whether there is a file here that is the report of a dub, from any release."""
    return bool(_read_our_report(location))


def _read_our_report(location: str) -> dict[str, Any] | None:
    if 0 < _size_or_zero(location) < _MAX_REPORT_BYTES:
        with suppress(ValueError):
            content = json.loads(storage.read_bytes(location))
            if isinstance(content, dict) and {"model", "frames", "frames_dubbed"} <= content.keys():
                return content
    return None


def _foreign_file_error(location: str) -> UnusableFile:
    return UnusableFile(
        location, "was not written by lipsync, or was edited", "choose another name, or give --overwrite"
    )


def _size_or_zero(location: str) -> int:
    return storage.size_from_stamp(storage.stamp(location)) if storage.exists(location) else 0


@storage.with_retries
def _has_end_marker(location: str, size: int) -> bool:
    with storage.open_file(location, block_size=2**16) as file:
        file.seek(max(size - END_MARKER_BYTES, 0))
        return file.read() == end_marker(size)


def _is_dub_of_0_7_0(location: str, report: str | None) -> bool:
    """Recognise a video of 0.7.0 by its comment, and by a report without the later `not_carried`."""
    content = _read_our_report(report) if report else None
    return content is not None and "not_carried" not in content and _has_our_comment(location)


@storage.with_retries
def _has_our_comment(location: str) -> bool:
    with (
        suppress(UnusableFile),
        storage.open_file(location, block_size=2**18) as file,
        open_media(Path(storage.name_of(location)), file) as media,
    ):
        # An editor that encodes a dub again may keep its comment, but names its encoder, which we do not.
        stream_tags = {name.lower() for stream in media.streams.video for name in stream.metadata}
        return (
            read_tags(media).get("comment", "").startswith(SYNTHETIC_COMMENT) and "encoder" not in stream_tags
        )
    return False
