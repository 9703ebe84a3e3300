"""Face tracks boiled down to who is seen when, and to the few numbers that choosing a speaker needs."""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, starmap

import numpy as np

from pipelines.faces import appearance, mouths
from pipelines.faces import landmarks as mesh
from pipelines.faces.covered_mouth import covers
from pipelines.faces.track_file import FaceTracks, landmarks_of
from pipelines.utils.progress import heartbeat

_FEWEST_FRAMES = 4  # a shorter glimpse is usually not a face, and dubbing it would only flash
_LONGEST_ABSENCE_SECONDS = 3.0
_LAPSE_SECONDS, _FURTHEST_IN_A_LAPSE = 0.25, 0.5  # the second is in head sizes
_FURTHEST_RETURN, _MOST_RESIZED = 1.5, 1.2  # in head sizes, and as a ratio
_LOOKS_BACK = 60  # frames
_PROFILE = np.sin(np.radians(50))
_JUDGED_AT_ONCE = 750  # frames, among which a mouth's usual look is found

MEASURES = np.dtype(
    [
        ("frame", "i4"),
        ("track", "i4"),
        ("shape", "f4", 4),
        ("lip_activity", "f4"),
        ("covered", "?"),
        ("unclear", "?"),
        ("blended", "?"),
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
    """For each sighting: its `frame` and `track`; the mouth's `shape` and `lip_activity`; whether the
    mouth is `covered`, or `unclear`, with something near it or `blended` in a dissolve; and whether the head
    is in `profile`."""
    dissolves_in: bool = False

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
        heartbeat()
        for sighting in piece:
            if sighting["track"] not in by_track:
                for gone in [face for face in recent if face.absence(sighting) > _LONGEST_ABSENCE_SECONDS]:
                    gone.measure()
                    recent.remove(gone)
                if not (face := next((face for face in recent if face.returns_as(sighting)), None)):
                    everyone.append(face := _Gathering(tracks))
                    recent.append(face)
                by_track[sighting["track"]] = face
            by_track[sighting["track"]].add(sighting)
    fewest = min(_FEWEST_FRAMES, len(tracks.times))
    found = [face for place in everyone for face in place.finished() if len(face.seen) >= fewest]
    found.sort(key=lambda face: (face.frames[0], face.box))
    return [replace(face, number=number) for number, face in enumerate(found, start=1)]


class _Gathering:
    """Holds the sightings in one place only until there are enough to judge."""

    def __init__(self, tracks: FaceTracks) -> None:
        self._times, self._shot_starts = tracks.times, tracks.shot_starts
        self._waiting: list[np.ndarray] = []
        self._faces: list[list[tuple[np.ndarray, np.ndarray]]] = [[]]
        """Boxes and measures. A dissolve puts another face in the same place."""

    def add(self, sighting: np.ndarray) -> None:
        self._waiting.append(sighting.copy())
        if len(self._waiting) == 2 * _JUDGED_AT_ONCE:
            self.measure(_JUDGED_AT_ONCE)

    def absence(self, sighting: np.ndarray) -> float:
        return float(self._times[sighting["frame"]] - self._times[self._waiting[-1]["frame"]])

    def returns_as(self, sighting: np.ndarray) -> bool:
        last, absence = self._waiting[-1], self.absence(sighting)
        old, new = (mesh.head_size(landmarks_of(each)) for each in (last, sighting))
        distance = np.linalg.norm((last["centre"] - sighting["centre"])[:2]) / old
        if absence <= 0 or max(old / new, new / old) >= _MOST_RESIZED or distance >= _FURTHEST_RETURN:
            return False
        shots = {bisect(self._shot_starts, each["frame"]) for each in (last, sighting)}
        if len(shots) == 1 and absence < _LAPSE_SECONDS and distance < _FURTHEST_IN_A_LAPSE:
            return True  # nobody else can have taken its place so quickly
        # The last sighting is often the worst: half covered, or turned away.
        earlier = self._waiting[:-_LOOKS_BACK:-3]
        return any(appearance.look_alike(each["colours"], sighting["colours"], absence) for each in earlier)

    def measure(self, count: int | None = None) -> None:
        """All that wait, or about so many: a change of look just after them is not left at an edge."""
        sightings = np.array(self._waiting)
        times = self._times[sightings["frame"]]
        changes = [
            c
            for c in appearance.changes(sightings["colours"], times)
            if not count or c.position < 1.5 * count
        ]
        settled = (np.searchsorted(times, times[change.position] + 1) for change in changes)
        stop = min(max([count, *settled]), len(times) - 1) if count else len(times)
        del self._waiting[:stop]
        blended = np.zeros(len(times), bool)
        for change in changes:
            if change.another_face:
                blended |= abs(times - times[change.position]) < appearance.DISSOLVE_SECONDS
        edges = [0, *(change.position for change in changes), stop]
        newcomers = {change.position for change in changes if change.another_face}
        for part in starmap(slice, pairwise(edges)):
            if part.start in newcomers:
                self._faces.append([])
            self._faces[-1].append(_measured(sightings[part], times[part], blended[part]))

    def finished(self) -> Iterator[Person]:
        """They have no numbers yet."""
        if self._waiting:
            self.measure()
        for index, parts in enumerate(self._faces):
            boxes, measures = zip(*parts, strict=True)
            box = np.median(boxes, axis=0).round().astype(int).tolist()
            yield Person(0, box, np.concatenate(measures), dissolves_in=index > 0)


def _measured(sightings: np.ndarray, times: np.ndarray, blended: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    landmarks, measures = landmarks_of(sightings), np.empty(len(sightings), MEASURES)
    measures["frame"], measures["track"] = sightings["frame"], sightings["track"]
    measures["shape"] = mouths.shapes_of(landmarks)
    measures["lip_activity"] = appearance.lip_activity(sightings["colours"], times)
    measures["covered"], crowded = covers(sightings["colours"])
    measures["unclear"], measures["blended"] = crowded | blended, blended
    measures["profile"] = abs(mesh.facing(landmarks)[:, 2]) > _PROFILE
    return mesh.usual_box(landmarks), measures
