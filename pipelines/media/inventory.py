"""What a file holds besides its main picture and sound, so that whatever an output lacks can be named."""

from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from av.container import InputContainer
from av.stream import Disposition

from pipelines.media.container import decoded_frames, open_media, video_stream
from pipelines.media.filters import side_data_names

CARRIED_TAGS = (
    *("title", "artist", "author", "album", "album_artist", "composer", "performer", "publisher"),
    *("copyright", "license", "date", "genre", "description", "synopsis", "keywords", "lyrics", "grouping"),
    *("show", "episode_id", "episode_sort", "season_number", "network", "track", "disc", "timecode"),
)
"""Others are dropped, because a phone's tags tell where and with what a video was made."""

# These describe how a file was written, and are not true of another.
_TECHNICAL_TAGS = (
    *("major_brand", "minor_version", "compatible_brands", "encoder", "encoded_by", "software", "duration"),
    *("creation_time", "modification_date", "company_name", "product_", "application_platform", "toolkit_"),
    *("operational_pattern", "uid", "generation_uid", "material_package", "itunsmpb"),
)
_SIDE_DATA = {
    "MASTERING_DISPLAY_METADATA": "HDR10's mastering display",
    "CONTENT_LIGHT_LEVEL": "HDR10's light levels",
    "DYNAMIC_HDR_PLUS": "HDR10+ dynamic metadata",
    "DOVI_RPU_BUFFER": "Dolby Vision metadata",
    "DOVI_METADATA": "Dolby Vision metadata",
    "DYNAMIC_HDR_VIVID": "HDR Vivid dynamic metadata",
    "AMBIENT_VIEWING_ENVIRONMENT": "HDR's ambient viewing environment",
    "SPHERICAL": "360-degree tags",
    "STEREO3D": "3D tags",
    "AFD": "the active format description",
}
_FRAMES_INSPECTED = 2


def tags_of(container: InputContainer) -> dict[str, str]:
    """Return a file's tags under lower-case names. Each format has its own habit."""
    tags = {name.lower(): value for name, value in container.metadata.items() if value}
    for name, value in list(tags.items()):
        tags.setdefault(name.removeprefix("com.apple.quicktime."), value)
    timecodes = (stream.metadata.get("timecode") for stream in container.streams.video)
    if timecode := next(filter(None, timecodes), None):
        tags["timecode"] = timecode
    return {name: value for name, value in tags.items() if not name.startswith("com.apple.quicktime.")}


def not_carried(source: Path, output: Path) -> list[str]:
    """Name what the source holds and the output does not, apart from sound tracks and closed captions."""
    (tags, things), (kept_tags, kept_things) = _inventory(source), _inventory(output)
    lost_tags = [
        name
        for name, value in tags.items()
        if not name.startswith(_TECHNICAL_TAGS)
        and (name not in kept_tags or (name == "comment" and value != kept_tags[name]))
    ]
    lost = [thing for thing in things if thing not in kept_things]
    return lost + ([f"tags: {', '.join(sorted(lost_tags))}"] if lost_tags else [])


def _inventory(path: Path) -> tuple[dict[str, str], list[str]]:
    with open_media(path) as container:
        main, things = video_stream(container, path), []
        for stream in container.streams:
            if stream is not main and (name := _described(stream)):
                things.append(name)
        with closing(decoded_frames(container, main, path)) as frames:
            for frame in islice(frames, _FRAMES_INSPECTED):
                things += [_SIDE_DATA[name] for name in side_data_names(frame) if name in _SIDE_DATA]
        return tags_of(container), list(dict.fromkeys(things))


def _described(stream: Any) -> str | None:
    if stream.type == "video":
        is_cover = stream.disposition & Disposition.attached_pic
        return "cover art" if is_cover else f"another video track (stream {stream.index})"
    if stream.type == "attachment":
        return f"the attachment {stream.name}"
    # An MP4 keeps its timecode and its chapters in tracks of data, and both are carried.
    is_carried = "timecode" in stream.metadata or stream.metadata.get("handler_name") == "SubtitleHandler"
    return f"a data track (stream {stream.index})" if stream.type == "data" and not is_carried else None
