"""A dub's first pass: finding who is in a video, or reading that from saved tracks."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

import numpy as np
from tqdm import tqdm

from pipelines import storage
from pipelines.dubbing import input_checks
from pipelines.dubbing.options import Options
from pipelines.errors import LipsyncError, UnusableFile
from pipelines.faces.boxes import Edges
from pipelines.faces.people import MEASURES, Person, people_in
from pipelines.faces.shots import CutDetector
from pipelines.faces.track_file import FaceTracks, write_tracks
from pipelines.faces.tracking import TrackedFrame
from pipelines.media.frame import Frame
from pipelines.media.video import Video
from pipelines.utils.progress import with_progress
from pipelines.utils.scratch import scratch_folder

_SHORTEST_SHOT_SECONDS = 0.3

Follow = Callable[[Iterable[Frame]], Iterable[TrackedFrame]]


@dataclass(frozen=True)
class TrackingResult:
    tracks: FaceTracks
    people: list[Person]
    reused: bool
    frames: int
    seconds: float
    """These two are the whole video's; as its file states them, if not all of it was tracked."""

    def faces_in(self, box: Edges) -> str | None:
        """Their numbers, as a speaker is named, the most prominent first. None if it rules nobody out."""
        inside = [
            person
            for person in sorted(self.people, key=lambda person: -person.prominence)
            if all(box[n] <= (person.box[n] + person.box[n + 2]) / 2 <= box[n + 2] for n in (0, 1))
        ]
        if not inside:
            raise LipsyncError("no face was found in the box, and this model needs one; see `lipsync faces`")
        return (
            None if len(inside) == len(self.people) > 1 else ",".join(str(person.number) for person in inside)
        )

    def last_shot(self) -> range:
        """Its frames. A moment of black at the very end is no shot, and one begins after a dissolve."""
        times, stop = self.tracks.times, len(self.tracks.times)
        faceless = max(int(person.frames[-1]) for person in self.people) + 1
        if faceless in self.tracks.shot_starts and times[-1] - times[faceless] < _SHORTEST_SHOT_SECONDS:
            stop = faceless
        dissolves = [
            int(person.frames[np.argmin(person.seen["unclear"] | person.hidden)])
            for person in self.people
            if person.dissolves_in
        ]
        return range(max(start for start in self.tracks.shot_starts + dissolves if start < stop), stop)


@contextmanager
def surveying(
    video: Video,
    options: Options,
    follow: Follow,
    progress: Callable[[str, int | None], tqdm],
    assumed: Edges | None = None,
    until: float = math.inf,
) -> Iterator[Callable[[], TrackingResult]]:
    """Starts on another thread, and gives a function that waits for it. Leaving the block calls it off.

    With a box that is `assumed` to hold the face, none is looked for, and there are no tracks to save.
    Tracking stops at the first frame after `until` seconds.
    """
    location, called_off = os.fspath((not assumed and options.tracks) or ""), Event()
    reused = bool(location) and storage.exists(location)
    settings = (options if video.still else replace(options, fps=None)).tracking
    if video.layout.sizes:  # 0.7.0 tracked such a video stretched to its first size
        settings = "{} size={}x{}".format(settings, *video.layout.stored_size).strip()
    expected = round(until * video.rate) if until < video.seconds else video.expected_frames

    def pictures() -> Iterator[Frame]:
        with progress("Tracking", expected) as bar, closing(video.frames()) as decoded:
            for picture in with_progress(decoded, bar):
                if called_off.is_set():
                    raise InterruptedError
                input_checks.check_duration(
                    video.path, float(picture.time)
                )  # not every file states its length
                yield picture
                if picture.time > until:
                    return

    def survey(path: Path) -> TrackingResult:
        version = storage.version_of(str(video.path))
        fingerprint = storage.digest(str(video.path)) if location else None
        if not reused:
            moments = _shots(pictures()) if assumed else follow(pictures())
            write_tracks(path, moments, fingerprint, settings)
        tracks = FaceTracks.open(path)
        if tracks.video != fingerprint:
            raise UnusableFile(location, "holds the face tracks of another video", "name a new file")
        if tracks.settings != settings:
            theirs, ours = (each or "the default options" for each in (tracks.settings, settings))
            raise UnusableFile(
                location, f"holds face tracks made with {theirs}, not {ours}", "name a new file"
            )
        partly = tracks.times[-1] > until
        if not (people := [_person_in(assumed, tracks)] if assumed else people_in(tracks)):
            raise UnusableFile(
                str(video.path), "no face found" + f" in its first {until:.1f} s" * int(partly)
            )
        if location and not reused:
            storage.require_unchanged(str(video.path), version)
            storage.upload(path, location)
        frames, seconds = (video.expected_frames or 0, video.seconds) if partly else (0, 0)
        return TrackingResult(
            tracks, people, reused, max(len(tracks.times), frames), max(tracks.seconds, seconds)
        )

    with ExitStack() as stack:
        if reused:
            path = stack.enter_context(storage.local_copy(location))
        else:
            path = stack.enter_context(scratch_folder()) / "tracks.npz"
        background = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(called_off.set)
        yield background.submit(survey, path).result


def _shots(pictures: Iterable[Frame]) -> Iterator[TrackedFrame]:
    cuts = CutDetector()
    return (TrackedFrame(picture, cuts.starts_shot(picture), {}) for picture in pictures)


def _person_in(box: Edges, tracks: FaceTracks) -> Person:
    seen = np.zeros(len(tracks.times), MEASURES)
    seen["frame"] = np.arange(len(seen))
    return Person(1, [round(edge) for edge in box], seen)
