"""Finding the videos in a folder, with their speakers, splits and transcripts."""

import hashlib
import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from pipelines import storage
from pipelines.dataset.schema import Reject
from pipelines.errors import LipsyncError, storable_text
from pipelines.media import cues

VIDEO_SUFFIXES = {
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv"),
}
HELD_OUT_SHARE = 0.05
LRS2_NOTES = re.compile(r"(\s+[A-Z]{2,})+$")  # such as NF and MV
_TRANSCRIPT_SUFFIXES = (".align", ".txt")
_LANGUAGE_TAG = re.compile(r"\.[a-z]{2,3}([-_][\w-]+)?", re.IGNORECASE)  # en, eng, pt-BR, en-orig
# Each list's split, and the folder in which LRS2 keeps the clips that it names.
_LISTS = {
    "train.txt": ("train", "main"),
    "val.txt": ("val", "main"),
    "test.txt": ("test", "main"),
    "pretrain.txt": ("train", "pretrain"),
}


@dataclass(frozen=True, slots=True)
class Source:
    location: str
    name: str
    """The path within the folder of videos."""
    split: str | None
    """If a list gives one."""
    video_stamp: str
    transcript: str | None = None
    """Its location."""
    transcript_stamp: str | None = None
    subtitles: tuple[tuple[str, str], ...] = ()
    """The location and the stamp of each file that may be its own."""

    @property
    def stamp(self) -> str:
        timed = (f" {posixpath.basename(location)} {stamp}" for location, stamp in self.subtitles)
        return f"{self.video_stamp} {self.transcript_stamp}" + "".join(timed)

    @property
    def size(self) -> int:
        return storage.size_from_stamp(self.video_stamp)


def speaker_of(name: str) -> str:
    path = PurePosixPath(name)
    return path.parent.name or path.stem


def list_videos(folder: str) -> list[str]:
    return _videos(folder, storage.list_files(folder))


def find_sources(
    folder: str, lists: str | None, may_be_empty: bool = False
) -> tuple[list[Source], list[Reject]]:
    """The videos to shard, and those that are listed but not there or whose name cannot be stored."""
    stamps = storage.list_files(folder)
    if may_be_empty and not any(map(_is_video, stamps)):
        return [], []
    videos = _videos(folder, stamps)
    splits, missing = _listed_splits(videos, lists) if lists else ({}, [])
    if lists and not splits:
        example = f": they name {missing[0].source}, and it holds {videos[0]}" if missing else ""
        raise LipsyncError(f"the lists in {lists} name no video in {folder}{example}")
    sources, subtitles = [], _subtitles_by_stem(stamps)
    for name in sorted(splits or videos):
        if (shown := storable_text(name)) != name:
            missing.append(Reject(shown, "name is not UTF-8", "rename it"))
            continue
        beside = (_stem(name) + suffix for suffix in _TRANSCRIPT_SUFFIXES)
        transcript = next(
            ((storage.join(folder, each), stamps[each]) for each in beside if each in stamps), ()
        )
        timed = tuple((storage.join(folder, each), stamps[each]) for each in subtitles.get(_stem(name), ()))
        source = Source(storage.join(folder, name), name, splits.get(name), stamps[name], *transcript)
        sources.append(replace(source, subtitles=timed))
    return sources, missing


def hashed_split(name: str) -> str:
    """90% train, 5% val and 5% test, whatever else the folder holds."""
    bucket = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "big") % round(1 / HELD_OUT_SHARE)
    return {0: "val", 1: "test"}.get(bucket, "train")


def _subtitles_by_stem(files: dict[str, str]) -> dict[str, list[str]]:
    """`talk.en.srt` is `talk`'s, unless there is a `talk.srt`, or a video called `talk.en`."""
    videos = {_stem(name) for name in files if _is_video(name)}
    plain: dict[str, list[str]] = {}
    tagged: dict[str, list[str]] = {}
    for name in files:
        stem, suffix = posixpath.splitext(name)
        if suffix.lower() in cues.SUFFIXES:
            if stem in videos:
                plain.setdefault(stem, []).append(name)
            elif _LANGUAGE_TAG.fullmatch(posixpath.splitext(stem)[1]):
                tagged.setdefault(_stem(stem), []).append(name)
    return tagged | plain


def _is_video(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in VIDEO_SUFFIXES and "/." not in f"/{name}"


def _videos(folder: str, files: dict[str, str]) -> list[str]:
    if not (videos := list(filter(_is_video, files))):
        raise LipsyncError(
            f"{folder}: " + ("holds no videos" if storage.is_folder(folder) else "no such folder")
        )
    return videos


def _listed_splits(videos: list[str], lists: str) -> tuple[dict[str, str], list[Reject]]:
    named: dict[str, list[str]] = {}
    for video in videos:
        named.setdefault(_stem(video), []).append(video)
        named.setdefault(video, []).append(video)
    present = [name for name in _LISTS if storage.exists(storage.join(lists, name))]
    if not present:
        raise LipsyncError(f"{lists}: holds none of the lists {', '.join(_LISTS)}")
    splits: dict[str, str] = {}
    missing = []
    for list_name in present:
        split, subfolder = _LISTS[list_name]
        for line in storage.read_text(storage.join(lists, list_name)).splitlines():
            if not (entry := line.strip().replace("\\", "/").removeprefix("./")):
                continue
            # LRS2 puts notes after a space, but other people's file names hold spaces.
            names = (entry, LRS2_NOTES.sub("", entry))
            spellings = [prefix + name for name in names for prefix in (f"{subfolder}/", "")]
            matches = next((named[name] for name in spellings if name in named), [])
            # Pointed at `main/` alone, the pretrain list's names are other clips' names too.
            if not matches or (
                subfolder == "pretrain" and matches[0] in splits and not matches[0].startswith("pretrain/")
            ):
                missing.append(Reject(entry, "listed but not found", list_name))
                continue
            for video in matches:
                if splits.setdefault(video, split) != split:
                    raise LipsyncError(f"{lists}: {entry} is listed for both {splits[video]} and {split}")
    return splits, missing


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]
