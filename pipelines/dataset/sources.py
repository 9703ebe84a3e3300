"""Finding the videos in a folder, with their speakers, splits, transcripts and subtitles."""

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from pipelines import storage
from pipelines.dataset.schema import Reject
from pipelines.errors import LipsyncError, storable_text
from pipelines.media import subtitle_files

VIDEO_SUFFIXES = {
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv"),
}
HELD_OUT_SHARE = 0.05
"""The share of the data that goes to val, and also to test, when no list says otherwise."""
LRS2_NOTES = re.compile(r"(\s+[A-Z]{2,})+$")
"""Matches the notes, such as NF and MV, that follow a name in LRS2's lists."""

_TRANSCRIPT_SUFFIXES = (".align", ".txt")
_LANGUAGE_TAG = re.compile(r"\.[a-z]{2,3}([-_][\w-]+)?", re.IGNORECASE)  # en, eng, pt-BR, en-orig
# Each list's split, and the folder in which LRS2 keeps the clips that it names.
_SPLIT_LISTS = {
    "train.txt": ("train", "main"),
    "val.txt": ("val", "main"),
    "test.txt": ("test", "main"),
    "pretrain.txt": ("train", "pretrain"),
}


@dataclass(frozen=True, slots=True)
class SourceVideo:
    """A video file and the text files beside it, as a listing of their folder shows them."""

    location: str
    name: str
    """The path within the folder of videos."""
    split: str | None
    """The split that a list gives it, if any."""
    video_stamp: str
    transcript_location: str | None
    transcript_stamp: str | None
    subtitles: tuple[tuple[str, str], ...]
    """The location and the stamp of each subtitle file that may belong to it."""

    @property
    def stamp(self) -> str:
        """A text that changes when the video, its transcript or its subtitles do. It is stored."""
        subtitles = (f" {posixpath.basename(location)} {stamp}" for location, stamp in self.subtitles)
        return f"{self.video_stamp} {self.transcript_stamp}" + "".join(subtitles)

    @property
    def size(self) -> int:
        """The size of the video file in bytes."""
        return storage.size_from_stamp(self.video_stamp)


def speaker_of(name: str) -> str:
    """Return the speaker of a video: the name of its subfolder, or its own name if it is in none."""
    path = PurePosixPath(name)
    return path.parent.name or path.stem


def hashed_split(name: str) -> str:
    """Choose a video's split from its name alone: 90% go to train, 5% to val and 5% to test."""
    bucket = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "big") % round(1 / HELD_OUT_SHARE)
    return {0: "val", 1: "test"}.get(bucket, "train")


def list_videos(folder: str) -> list[str]:
    """Return the paths, within a folder, of all videos below it. A folder without any is refused."""
    return _require_videos(folder, storage.list_files(folder))


def find_sources(
    folder: str, lists_folder: str | None, may_be_empty: bool = False
) -> tuple[list[SourceVideo], list[Reject]]:
    """Return the videos to shard, and a reject for each that is listed but absent or has an unstorable name.

    If there is a `lists_folder`, with `train.txt` and the like, only the videos that it lists are returned.
    """
    stamps = storage.list_files(folder)
    if may_be_empty and not any(map(_is_video, stamps)):
        return [], []
    videos = _require_videos(folder, stamps)
    splits, rejects = _read_split_lists(videos, lists_folder) if lists_folder else ({}, [])
    if lists_folder and not splits:
        example = f": they name {rejects[0].source}, and it holds {videos[0]}" if rejects else ""
        raise LipsyncError(f"the lists in {lists_folder} name no video in {folder}{example}")

    subtitles = _subtitles_by_stem(stamps)
    sources = []
    for name in sorted(splits or videos):
        if storable_text(name) != name:
            rejects.append(Reject(storable_text(name), "name is not UTF-8", "rename it"))
            continue
        stem = _stem(name)
        transcript = next((stem + suffix for suffix in _TRANSCRIPT_SUFFIXES if stem + suffix in stamps), None)
        sources.append(
            SourceVideo(
                location=storage.join(folder, name),
                name=name,
                split=splits.get(name),
                video_stamp=stamps[name],
                transcript_location=storage.join(folder, transcript) if transcript else None,
                transcript_stamp=stamps[transcript] if transcript else None,
                subtitles=tuple(
                    (storage.join(folder, file), stamps[file]) for file in subtitles.get(stem, ())
                ),
            )
        )
    return sources, rejects


def _subtitles_by_stem(files: Collection[str]) -> dict[str, list[str]]:
    """Return each video's subtitle files, by the video's name without its suffix.

    `talk.en.srt` belongs to `talk`, unless there is a `talk.srt`, or a video called `talk.en`.
    """
    video_stems = {_stem(name) for name in files if _is_video(name)}
    untagged, tagged = defaultdict(list), defaultdict(list)
    for name in files:
        stem, suffix = posixpath.splitext(name)
        if suffix.lower() in subtitle_files.SUBTITLE_SUFFIXES:
            if stem in video_stems:
                untagged[stem].append(name)
            elif _LANGUAGE_TAG.fullmatch(posixpath.splitext(stem)[1]):
                tagged[_stem(stem)].append(name)
    return tagged | untagged


def _is_video(name: str) -> bool:
    """Return whether a path has a video's suffix and is not hidden, nor in a hidden folder."""
    return posixpath.splitext(name)[1].lower() in VIDEO_SUFFIXES and "/." not in f"/{name}"


def _require_videos(folder: str, files: Collection[str]) -> list[str]:
    if videos := list(filter(_is_video, files)):
        return videos
    raise LipsyncError(f"{folder}: " + ("holds no videos" if storage.is_folder(folder) else "no such folder"))


def _read_split_lists(videos: list[str], lists_folder: str) -> tuple[dict[str, str], list[Reject]]:
    """Return the split of each listed video, and a reject for each line that names no video."""
    videos_by_name = defaultdict(list)  # a list may give a name with or without its suffix
    for video in videos:
        videos_by_name[_stem(video)].append(video)
        videos_by_name[video].append(video)
    list_names = [name for name in _SPLIT_LISTS if storage.exists(storage.join(lists_folder, name))]
    if not list_names:
        raise LipsyncError(f"{lists_folder}: holds none of the lists {', '.join(_SPLIT_LISTS)}")

    splits: dict[str, str] = {}
    not_found = []
    for list_name in list_names:
        split, subfolder = _SPLIT_LISTS[list_name]
        lines = storage.read_text(storage.join(lists_folder, list_name)).splitlines()
        for entry in filter(None, (line.strip().replace("\\", "/").removeprefix("./") for line in lines)):
            # LRS2 puts notes after a space, but other people's file names hold spaces.
            without_notes = LRS2_NOTES.sub("", entry)
            spellings = (f"{subfolder}/{entry}", entry, f"{subfolder}/{without_notes}", without_notes)
            matches = next((videos_by_name[name] for name in spellings if name in videos_by_name), [])
            # If the folder is LRS2's `main/` alone, the pretrain list's names match other clips there.
            if not matches or (
                subfolder == "pretrain" and matches[0] in splits and not matches[0].startswith("pretrain/")
            ):
                not_found.append(Reject(entry, "listed but not found", list_name))
                continue
            for video in matches:
                if splits.setdefault(video, split) != split:
                    raise LipsyncError(
                        f"{lists_folder}: {entry} is listed for both {splits[video]} and {split}"
                    )
    return splits, not_found


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]
