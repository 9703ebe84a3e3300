"""The tracking pass of a dub: finding who is in a video, or reading that from saved tracks."""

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
from pipelines.faces.people import OBSERVATION_DTYPE, Person, find_people
from pipelines.faces.track_file import TrackFile, write_tracks
from pipelines.faces.tracking import CutDetector, TrackedFrame
from pipelines.media.frame import Frame
from pipelines.media.video import Video
from pipelines.utils.progress import with_progress
from pipelines.utils.scratch import scratch_folder

_MIN_SHOT_SECONDS = 0.3


@dataclass(frozen=True)
class TrackingResult:
    """The face tracks of a video, and the people that they were grouped into."""

    tracks: TrackFile
    people: list[Person]
    reused: bool
    """Whether the tracks were read from a saved file."""
    video_frames: int
    video_seconds: float
    """The length of the whole video. If only its start was tracked, this is the length that it states."""

    def speaker_in_box(self, box: Edges) -> str | None:
        """Return the faces whose centres are in a box as an `Options.speaker`, the most prominent first.

        Return None if the box holds all of several faces, and so chooses nothing.
        """
        left, top, right, bottom = box
        numbers = [
            str(person.number)
            for person in sorted(self.people, key=lambda person: -person.prominence)
            if left <= person.centre[0] <= right and top <= person.centre[1] <= bottom
        ]
        if not numbers:
            raise LipsyncError("no face was found in the box, and this model needs one; see `lipsync faces`")
        return None if len(numbers) == len(self.people) > 1 else ",".join(numbers)

    def last_shot(self) -> range:
        """Return the frame indices of the last shot, within which a bounce must stay."""
        times = self.tracks.times
        stop = len(times)
        # A moment without faces at the very end, such as a black frame, does not count as a shot.
        faces_stop = max(int(person.frames[-1]) for person in self.people) + 1
        if faces_stop in self.tracks.shot_starts and times[-1] - times[faces_stop] < _MIN_SHOT_SECONDS:
            stop = faces_stop
        # After a dissolve, a shot starts with the first clear view of the new face.
        dissolve_ends = [
            int(person.frames[np.argmin(person.observations["unclear"] | person.hidden)])
            for person in self.people
            if person.dissolves_in
        ]
        return range(max(start for start in self.tracks.shot_starts + dissolve_ends if start < stop), stop)


@contextmanager
def track_in_background(
    video: Video,
    options: Options,
    follow_faces: Callable[[Iterable[Frame]], Iterable[TrackedFrame]],
    progress: Callable[[str, int | None], tqdm],
    assumed_box: Edges | None,
    until_seconds: float,
) -> Iterator[Callable[[], TrackingResult]]:
    """Start tracking on another thread, and yield a function that waits for the result.

    Tracks are read from `options.tracks` if that file exists, and are otherwise saved there. With an
    `assumed_box` that holds the face, only cuts are detected, and nothing is read or saved. Tracking stops at
    the first frame after `until_seconds`. Leaving the block cancels it, and removes the local track file.
    """
    saved_location = "" if assumed_box else os.fspath(options.tracks or "")
    reused = bool(saved_location) and storage.exists(saved_location)
    settings = _tracking_settings(video, options)
    cancelled = Event()

    def track(path: Path) -> TrackingResult:
        version = storage.version_of(str(video.path))
        digest = storage.digest(str(video.path)) if saved_location else None
        if not reused:
            frames = _decode_until(video, until_seconds, progress, cancelled)
            write_tracks(
                path, _detect_cuts(frames) if assumed_box else follow_faces(frames), digest, settings
            )
        tracks = TrackFile.open(path)
        _check_tracks_match(tracks, digest, settings, saved_location)
        stopped_early = tracks.times[-1] > until_seconds
        people = [_person_in_box(assumed_box, tracks)] if assumed_box else find_people(tracks)
        if not people:
            where = f" in its first {until_seconds:.1f} s" if stopped_early else ""
            raise UnusableFile(str(video.path), f"no face found{where}")
        if saved_location and not reused:
            storage.require_unchanged(str(video.path), version)
            storage.upload(path, saved_location)
        if stopped_early:
            frame_count = max(len(tracks.times), video.expected_frames or 0)
            return TrackingResult(tracks, people, reused, frame_count, max(tracks.seconds, video.seconds))
        return TrackingResult(tracks, people, reused, len(tracks.times), tracks.seconds)

    with ExitStack() as stack:
        if reused:
            path = stack.enter_context(storage.local_copy(saved_location))
        else:
            path = stack.enter_context(scratch_folder()) / "tracks.npz"
        executor = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(cancelled.set)
        yield executor.submit(track, path).result


def _tracking_settings(video: Video, options: Options) -> str:
    """Return the text that a track file stores to say which settings its tracks depend on."""
    if not video.still:
        options = replace(options, fps=None)  # a video keeps its own rate
    if not video.layout.sizes:
        return options.tracking
    # Release 0.7.0 stretched a video that changes size to its first size, so its tracks must not match.
    width, height = video.layout.stored_size
    return f"{options.tracking} size={width}x{height}".strip()


def _check_tracks_match(tracks: TrackFile, video_digest: str | None, settings: str, location: str) -> None:
    if tracks.video != video_digest:
        raise UnusableFile(location, "holds the face tracks of another video", "name a new file")
    if tracks.settings != settings:
        stored, wanted = (text or "the default options" for text in (tracks.settings, settings))
        raise UnusableFile(location, f"holds face tracks made with {stored}, not {wanted}", "name a new file")


def _decode_until(
    video: Video, until_seconds: float, progress: Callable[[str, int | None], tqdm], cancelled: Event
) -> Iterator[Frame]:
    expected = round(until_seconds * video.rate) if until_seconds < video.seconds else video.expected_frames
    with progress("Tracking", expected) as bar, closing(video.frames()) as frames:
        for frame in with_progress(frames, bar):
            if cancelled.is_set():
                raise InterruptedError
            input_checks.check_duration(video.path, float(frame.time))  # not every file states its length
            yield frame
            if frame.time > until_seconds:
                return


def _detect_cuts(frames: Iterable[Frame]) -> Iterator[TrackedFrame]:
    """Mark where shots start, without looking for faces."""
    detector = CutDetector()
    return (TrackedFrame(frame, detector.starts_shot(frame), {}) for frame in frames)


def _person_in_box(box: Edges, tracks: TrackFile) -> Person:
    """Return a stand-in person, who is in the box and clearly visible in every frame."""
    measures = np.zeros(len(tracks.times), OBSERVATION_DTYPE)
    measures["frame"] = np.arange(len(measures))
    return Person(1, [round(edge) for edge in box], measures)
