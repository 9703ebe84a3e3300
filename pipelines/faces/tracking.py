"""Following faces through a video: the one face pipeline behind sharding and dubbing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pipelines.faces.batching import BatchedSearch
from pipelines.faces.detectors import Detector
from pipelines.faces.landmarks import mouth_opening
from pipelines.faces.networks import FaceNetworks, Region
from pipelines.faces.shots import CutDetector
from pipelines.faces.stillness import Snapshot
from pipelines.media.frame import Frame

_SECONDS_BETWEEN_SEARCHES = 1.0  # for newcomers, while some face is being followed
_CLOSE_LOOK_HEIGHT = 300  # a picture taller than this may hold faces too small to see whole
_LEAST_PRESENCE_ONCE_FOUND = -3.0  # a logit; a blink behind a caption takes it just under zero
_TALKING_RANGE = 0.04  # how much a mouth's opening varies between two searches, in head sizes


@dataclass(frozen=True, eq=False)
class LandmarkSequence:
    """One face at some moments of one shot."""

    times: np.ndarray
    landmarks: np.ndarray
    """(frames, 468, 3), in picture coordinates, not smoothed."""

    def __len__(self) -> int:
        return len(self.times)


@dataclass(frozen=True, eq=False)
class FaceTrack(LandmarkSequence):
    """Sightings in consecutive frames."""

    first: int

    @property
    def frames(self) -> range:
        return range(self.first, self.first + len(self))


@dataclass(frozen=True)
class TrackedVideo:
    frames: int
    shot_starts: list[int]
    tracks: list[FaceTrack]
    """In order of first frame."""


class TrackedFrame(NamedTuple):
    frame: Frame
    starts_shot: bool
    faces: dict[int, np.ndarray]
    """Landmarks by the number of their track. Tracks are numbered as they begin."""


@dataclass
class _Following:
    number: int
    region: Region
    landmarks: np.ndarray = field(init=False)
    last_meshed: Snapshot | None = None
    openings: list[float] = field(default_factory=list)
    """The mouth's, in the frames since the last search."""

    def talks_in_close_up(self, picture: Frame) -> bool:
        return self.region.side > picture.height / 3 and np.ptp(self.openings or [0]) > _TALKING_RANGE

    def advance(self, picture: Frame, networks: FaceNetworks) -> bool:
        if self.last_meshed and self.last_meshed.matches(picture):
            return True
        least_presence = _LEAST_PRESENCE_ONCE_FOUND if self.last_meshed else 0
        points = networks.landmarks(picture, self.region, least_presence)
        if points is None or not (region := Region.around(points)).holds_same_face(self.region):
            return False
        # The mesh is biased on a face that is off its centre, as after a detection or a jerk.
        if not self.last_meshed or region.distance(self.region) > 0.04:
            if (points := networks.landmarks(picture, region, least_presence)) is None:
                return False
            region = Region.around(points)
        self.region, self.landmarks, self.last_meshed = region, points, Snapshot(picture, points)
        self.openings.append(float(mouth_opening(points)))
        return True


def follow_faces(
    pictures: Iterable[Frame],
    networks: FaceNetworks,
    detector: Detector | None = None,
    batch_size: int | None = None,
) -> Iterator[TrackedFrame]:
    """The faces in each picture. Nothing is kept of earlier ones.

    A `detector` searches in place of that in `networks`, reading up to `batch_size` pictures at a time.
    """
    cuts = CutDetector()
    search = BatchedSearch(pictures, detector, batch_size) if detector else None
    active: list[_Following] = []
    begun, next_search = 0, 0.0
    for picture in search or pictures:
        if starts_shot := cuts.starts_shot(picture):
            active, next_search = [], 0.0
        followed, active = active, []
        for face in followed:
            if _is_new(face.region, active) and face.advance(picture, networks):
                active.append(face)
        if due := picture.time >= next_search or len(active) < len(followed):
            next_search = float(picture.time) + _SECONDS_BETWEEN_SEARCHES
        looks = search.looks(picture, afresh=due) if search else _looks(picture, networks)
        for regions in looks if due or not active else ():
            for region in regions:
                face = _Following(begun, region)
                if _is_new(region, active) and face.advance(picture, networks):
                    active.append(face)
                    begun += 1
            # Closer looks cost several detections, so they are for when no large face is talking.
            if not due or any(face.talks_in_close_up(picture) for face in active):
                break
        for face in active if due else ():
            face.openings.clear()
        yield TrackedFrame(picture, starts_shot, {face.number: face.landmarks for face in active})


def track_faces(pictures: Iterable[Frame], networks: FaceNetworks) -> TrackedVideo:
    """All tracks at once, in memory."""
    times: list[float] = []
    shot_starts: list[int] = []
    seen: dict[int, tuple[int, list[np.ndarray]]] = {}
    for index, (picture, starts_shot, faces) in enumerate(follow_faces(pictures, networks)):
        times.append(float(picture.time))
        shot_starts += [index] * starts_shot
        for number, landmarks in faces.items():
            seen.setdefault(number, (index, []))[1].append(landmarks)
    tracks = [
        FaceTrack(np.array(times[first : first + len(landmarks)]), np.stack(landmarks), first)
        for first, landmarks in seen.values()
    ]
    return TrackedVideo(len(times), shot_starts, tracks)


def _is_new(region: Region, faces: list[_Following]) -> bool:
    return not any(region.holds_same_face(face.region) for face in faces)


def _looks(picture: Frame, networks: FaceNetworks) -> Iterator[list[Region]]:
    """The faces in the whole picture, then in overlapping closer looks."""
    size = np.array([picture.width, picture.height])
    yield networks.detect(picture, Region(size / 2, size.max()))
    if size.min() > _CLOSE_LOOK_HEIGHT:
        side = size.min() * 0.6
        xs, ys = (np.linspace(side / 2, end - side / 2, int(np.ceil(end / side / 0.85))) for end in size)
        yield from (networks.detect(picture, Region(np.array([x, y]), side)) for y in ys for x in xs)
