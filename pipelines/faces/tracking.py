"""Following faces through a video: the one face pipeline behind sharding and dubbing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from pipelines.faces.networks import FaceNetworks, Region
from pipelines.faces.shots import CutDetector
from pipelines.faces.stillness import Snapshot
from pipelines.media.picture import Picture

_SECONDS_BETWEEN_SEARCHES = 1.0  # for newcomers, while some face is being followed
_CLOSE_LOOK_HEIGHT = 480  # a picture taller than this may hold faces too small to see whole


@dataclass(frozen=True, eq=False)
class Track:
    """One face in consecutive frames of one shot."""

    first: int
    times: np.ndarray
    landmarks: np.ndarray
    """(frames, 468, 3), in picture coordinates, not smoothed."""

    def __len__(self) -> int:
        return len(self.times)

    @property
    def frames(self) -> range:
        return range(self.first, self.first + len(self))


@dataclass(frozen=True)
class TrackedVideo:
    frames: int
    shot_starts: list[int]
    tracks: list[Track]
    """In order of first frame."""


@dataclass
class _Following:
    first: int
    region: Region
    landmarks: list[np.ndarray] = field(default_factory=list)
    last_meshed: Snapshot | None = None

    def advance(self, picture: Picture, networks: FaceNetworks) -> bool:
        if self.last_meshed and self.last_meshed.matches(picture):
            self.landmarks.append(self.landmarks[-1])
            return True
        points = networks.landmarks(picture, self.region)
        if points is None or not (region := Region.around(points)).holds_same_face(self.region):
            return False
        # The mesh is biased on a face that is off its centre, as after a detection or a jerk.
        if not self.landmarks or region.distance(self.region) > 0.04:
            if (points := networks.landmarks(picture, region)) is None:
                return False
            region = Region.around(points)
        self.region, self.last_meshed = region, Snapshot(picture, points)
        self.landmarks.append(points)
        return True


def track_faces(pictures: Iterable[Picture], networks: FaceNetworks) -> TrackedVideo:
    cuts = CutDetector()
    times: list[float] = []
    shot_starts: list[int] = []
    seen: list[_Following] = []
    active: list[_Following] = []
    next_search = 0.0
    for index, picture in enumerate(pictures):
        times.append(float(picture.time))
        if cuts.starts_shot(picture):
            shot_starts.append(index)
            active, next_search = [], 0.0
        followed, active = active, []
        for face in followed:
            if _is_new(face.region, active) and face.advance(picture, networks):
                active.append(face)
        due = times[-1] >= next_search or len(active) < len(followed)
        if active and not due:
            continue
        next_search = times[-1] + _SECONDS_BETWEEN_SEARCHES if due else next_search
        for view in _views(picture):
            for region in networks.detect(picture, view):
                face = _Following(index, region)
                if _is_new(region, active) and face.advance(picture, networks):
                    active.append(face)
                    seen.append(face)
            # Closer looks cost several detections, so they are for when no large face is there.
            if not due or any(face.region.side > picture.height / 3 for face in active):
                break
    tracks = [
        Track(
            face.first,
            np.array(times[face.first : face.first + len(face.landmarks)]),
            np.stack(face.landmarks),
        )
        for face in seen
    ]
    return TrackedVideo(len(times), shot_starts, tracks)


def _is_new(region: Region, faces: list[_Following]) -> bool:
    return not any(region.holds_same_face(face.region) for face in faces)


def _views(picture: Picture) -> Iterator[Region]:
    """The whole picture, then overlapping closer looks."""
    size = np.array([picture.width, picture.height])
    yield Region(size / 2, size.max())
    if size.min() > _CLOSE_LOOK_HEIGHT:
        side = size.min() * 0.6
        xs, ys = (np.linspace(side / 2, end - side / 2, int(np.ceil(end / side / 0.85))) for end in size)
        yield from (Region(np.array([x, y]), side) for y in ys for x in xs)
