"""A video's face tracks on disk. They are written and read in pieces, so that no length fills memory."""

import json
import zipfile
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipelines.errors import UnusableFile
from pipelines.faces import appearance
from pipelines.faces import landmarks as mesh
from pipelines.faces.tracking import TrackedFrame

FORMAT, VERSION = "lipsync-face-tracks", 1

SIGHTING = np.dtype(
    [
        ("frame", "<i4"),
        ("track", "<i4"),
        ("centre", "<f4", 3),
        ("offsets", "<f2", (mesh.POINTS, 3)),
        ("colours", "u1", (appearance.POINTS, 3)),
    ]
)
_FRAMES_IN_A_PIECE = 250


@dataclass(frozen=True, eq=False)
class FaceTracks:
    path: Path
    video: str | None
    """The SHA-256 of the file that they are of. Tracks that are not kept need none."""
    times: np.ndarray
    seconds: float
    """When the last frame ends."""
    shot_starts: list[int]
    settings: str = ""
    """The options that they depend on, where those are not the defaults."""

    @classmethod
    def open(cls, path: Path) -> "FaceTracks":
        with _reading(path) as archive:
            index = json.loads(bytes(archive["index.json"]))
            if (index["format"], index["version"]) != (FORMAT, VERSION):
                raise UnusableFile(str(path), f"holds version {index['version']} tracks", "upgrade lipsync")
            video, _, settings = (index["video"] or "").partition(" ")
            return cls(
                path, video or None, archive["times"], index["seconds"], index["shot_starts"], settings
            )

    def pieces(self, frames: range | None = None) -> Iterator[np.ndarray]:
        """Sightings in order of frame: at least those of these frames."""
        frames = frames or range(len(self.times))
        with _reading(self.path) as archive:
            for number in range(frames[0] // _FRAMES_IN_A_PIECE, frames[-1] // _FRAMES_IN_A_PIECE + 1):
                yield archive[f"sightings-{number}"]

    def landmarks(self, track: int, frames: np.ndarray) -> np.ndarray:
        """Of one track, in some of its frames, which must ascend."""
        pieces = self.pieces(range(frames[0], frames[-1] + 1))
        return np.concatenate(
            [
                landmarks_of(piece[(piece["track"] == track) & np.isin(piece["frame"], frames)])
                for piece in pieces
            ]
        )


def landmarks_of(sightings: np.ndarray) -> np.ndarray:
    return sightings["offsets"] + sightings["centre"][..., None, :]


def write_tracks(path: Path, moments: Iterable[TrackedFrame], video: str | None, settings: str = "") -> None:
    times, shot_starts, seconds = array("d"), [], 0.0
    rows: list[tuple[object, ...]] = []
    with zipfile.ZipFile(path, "w") as archive:

        def store(name: str, values: np.ndarray) -> None:
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, values)

        for frame, (picture, starts_shot, faces) in enumerate(moments):
            if frame and frame % _FRAMES_IN_A_PIECE == 0:
                store(f"sightings-{frame // _FRAMES_IN_A_PIECE - 1}", np.array(rows, SIGHTING))
                rows.clear()
            times.append(float(picture.time))
            seconds = float(picture.time + picture.duration)
            shot_starts += [frame] * starts_shot
            for track, landmarks in faces.items():
                centre = landmarks[mesh.UNDER_NOSE]
                rows.append(
                    (frame, track, centre, landmarks - centre, appearance.colours_at(picture, landmarks))
                )
        store(f"sightings-{(len(times) - 1) // _FRAMES_IN_A_PIECE}", np.array(rows, SIGHTING))
        store("times", np.array(times))
        # In one key, so that a release that knows of no settings refuses such tracks.
        index = {
            "video": f"{video or ''} {settings}" if settings else video,
            "seconds": seconds,
            "shot_starts": shot_starts,
        }
        archive.writestr("index.json", json.dumps({"format": FORMAT, "version": VERSION, **index}))


@contextmanager
def _reading(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    try:
        with path.open("rb") as file:
            yield np.lib.npyio.NpzFile(file)
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise UnusableFile(str(path), "not face tracks, or damaged", "name a new file") from error
