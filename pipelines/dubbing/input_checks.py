"""What a dub refuses before it does any work."""

import os
from collections.abc import Sequence

from pipelines import storage
from pipelines.dubbing.options import Location
from pipelines.errors import UnusableFile
from pipelines.media.audio import AudioTrack
from pipelines.media.colour import PAINTABLE_MATRICES
from pipelines.media.video import Video
from pipelines.runtime import cluster

LONGEST_SIDE, MOST_PIXELS = 8192, 8192 * 4320
MOST_HOURS = 6


def check_outputs(named: Sequence[Location | None], inputs: Sequence[Location | None]) -> None:
    outputs = [os.fspath(location) for location in named if location]
    for number, output in enumerate(outputs):
        cluster.refuse_disposable(output)
        if any(storage.same_file(output, os.fspath(path)) for path in inputs if path):
            raise UnusableFile(output, "is also an input", "give the output another name")
        if any(storage.same_file(output, path) for path in outputs[:number]):
            raise UnusableFile(output, "is named for two outputs")
        if storage.is_folder(output):
            raise UnusableFile(output, "is a folder, not a file")


def check_video(video: Video) -> Video:
    layout, name = video.layout, str(video.path)
    width, height = layout.size if video.still else layout.stored_size  # one frame may be shrunk to fit
    if max(width, height) > LONGEST_SIDE or width * height > MOST_PIXELS:
        limit = (
            f"{LONGEST_SIDE} on a side, and as many pixels as {LONGEST_SIDE} x {MOST_PIXELS // LONGEST_SIDE}"
        )
        raise UnusableFile(name, "is too large", f"{width} x {height}; the limit is {limit}")
    check_duration(video.path, video.seconds)
    if layout.transparent and not video.still:
        raise UnusableFile(name, "has transparency, which a dub cannot keep", "put it on a background first")
    if layout.colour.matrix not in PAINTABLE_MATRICES:
        raise UnusableFile(
            name, "has colours that cannot be painted", "convert it to BT.709 or BT.2020 YCbCr"
        )
    return video


def check_sound(sound: AudioTrack) -> AudioTrack:
    check_duration(sound.path, sound.seconds)
    return sound


def check_duration(path: Location, seconds: float) -> None:
    if seconds > MOST_HOURS * 3600:
        raise UnusableFile(str(path), "is too long", f"{seconds / 3600:.2f} hours; the limit is {MOST_HOURS}")
