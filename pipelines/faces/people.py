"""Face tracks boiled down to who is seen when, and to the few numbers that choosing a speaker needs."""

from dataclasses import dataclass

import numpy as np

from pipelines.faces import covers, mouths
from pipelines.faces import landmarks as mesh
from pipelines.faces.track_file import FaceTracks, landmarks_of

_FEWEST_FRAMES = 4  # a shorter glimpse is usually not a face, and dubbing it would only flash
_LONGEST_ABSENCE_SECONDS = 3.0
_FURTHEST_RETURN, _MOST_RESIZED = 1.5, 1.2  # in head sizes, and as a ratio
_LOOKS_BACK = 60  # frames
_PROFILE = np.sin(np.radians(50))
_JUDGED_AT_ONCE = 750  # frames, among which a mouth's usual look is found

MEASURES = np.dtype(
    [
        ("frame", "i4"),
        ("track", "i4"),
        ("opening", "f4"),
        ("covered", "?"),
        ("crowded", "?"),
        ("profile", "?"),
    ]
)


@dataclass(frozen=True, eq=False)
class Person:
    """A face, in one track or in several that take up where the last left off."""

    number: int
    """From 1, in order of appearance, and from left to right among those who appear together."""
    box: list[int]
    """Left, top, right and bottom, where the face usually is."""
    seen: np.ndarray
    """For each sighting: its `frame` and `track`; the mouth's `opening`; whether the mouth is `covered`,
    or `crowded` by something near it; and whether the head is in `profile`."""

    @property
    def frames(self) -> np.ndarray:
        return self.seen["frame"]

    @property
    def hidden(self) -> np.ndarray:
        return self.seen["covered"] | self.seen["profile"]

    @property
    def prominence(self) -> int:
        return (self.box[3] - self.box[1]) * len(self.seen)


def people_in(tracks: FaceTracks) -> list[Person]:
    everyone: list[_Gathering] = []
    recent: list[_Gathering] = []
    by_track: dict[int, _Gathering] = {}
    for piece in tracks.pieces():
        for sighting in piece:
            if sighting["track"] not in by_track:
                since = tracks.times[sighting["frame"]] - _LONGEST_ABSENCE_SECONDS
                for gone in [face for face in recent if tracks.times[face.last["frame"]] < since]:
                    gone.measure()
                    recent.remove(gone)
                if not (
                    face := next((face for face in recent if face.returns_as(sighting, tracks.times)), None)
                ):
                    everyone.append(face := _Gathering())
                    recent.append(face)
                by_track[sighting["track"]] = face
            by_track[sighting["track"]].add(sighting)
    fewest = min(_FEWEST_FRAMES, len(tracks.times))
    found = [(box, seen) for box, seen in (face.finished() for face in everyone) if len(seen) >= fewest]
    found.sort(key=lambda face: (face[1]["frame"][0], face[0]))
    return [Person(number, *face) for number, face in enumerate(found, start=1)]


class _Gathering:
    """Holds a face's sightings only until there are enough to judge."""

    def __init__(self) -> None:
        self._waiting: list[np.ndarray] = []
        self._measures: list[np.ndarray] = []
        self._boxes: list[np.ndarray] = []

    @property
    def last(self) -> np.ndarray:
        return self._waiting[-1]

    def add(self, sighting: np.ndarray) -> None:
        self._waiting.append(sighting.copy())
        if len(self._waiting) == 2 * _JUDGED_AT_ONCE:
            self.measure(_JUDGED_AT_ONCE)

    def returns_as(self, sighting: np.ndarray, times: np.ndarray) -> bool:
        absence = times[sighting["frame"]] - times[self.last["frame"]]
        # The last sighting is often the worst: half covered, or turned away.
        earlier = self._waiting[:-_LOOKS_BACK:-3]
        old, new = (mesh.head_size(landmarks_of(each)) for each in (self.last, sighting))
        return bool(
            absence > 0
            and max(old / new, new / old) < _MOST_RESIZED
            and np.linalg.norm((self.last["centre"] - sighting["centre"])[:2]) < _FURTHEST_RETURN * old
            and any(covers.look_alike(each["colours"], sighting["colours"], absence) for each in earlier)
        )

    def measure(self, count: int | None = None) -> None:
        sightings = np.array(self._waiting[:count])
        del self._waiting[:count]
        landmarks, measures = landmarks_of(sightings), np.empty(len(sightings), MEASURES)
        measures["frame"], measures["track"] = sightings["frame"], sightings["track"]
        measures["opening"] = mouths.shapes_of(landmarks)[:, 0]
        measures["covered"], measures["crowded"] = covers.covers(sightings["colours"])
        measures["profile"] = abs(mesh.facing(landmarks)[:, 2]) > _PROFILE
        self._measures.append(measures)
        self._boxes.append(mesh.usual_box(landmarks))

    def finished(self) -> tuple[list[int], np.ndarray]:
        if self._waiting:
            self.measure()
        return np.median(self._boxes, axis=0).round().astype(int).tolist(), np.concatenate(self._measures)
