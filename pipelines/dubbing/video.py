"""Dubbing one video: a pass to track its faces, and a pass to paint and encode."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby, islice, takewhile
from pathlib import Path

import numpy as np

from lipsync_models.audio import SAMPLE_RATE
from pipelines import cluster, storage
from pipelines.dubbing.casting import tracks_to_dub
from pipelines.dubbing.engine import Cue, Engine, Painter
from pipelines.dubbing.timeline import covering, longest_bounce
from pipelines.errors import UnusableFile
from pipelines.faces.model_files import FaceModels
from pipelines.faces.networks import FaceNetworks
from pipelines.faces.tracking import Track, TrackedVideo, track_faces
from pipelines.media.picture import Picture
from pipelines.media.sound import Sound
from pipelines.media.video import Video
from pipelines.media.writer import container_format, write_video
from pipelines.overlap import ahead
from pipelines.progress import counted, progress_bar

_FRAMES_AT_ONCE = 16


@dataclass
class Dub:
    """What a dub came to."""

    frames: int = 0
    frames_dubbed: int = 0
    frames_added: int = 0
    """Because the sound outlasts the video."""
    seconds: float = 0.0


class Dubber:
    """Holds the models, so that many videos cost one loading."""

    def __init__(
        self, load_engine: Callable[[], Engine], face_models: FaceModels, show_progress: bool = False
    ) -> None:
        """The engine is loaded during the first tracking, which hides the import of torch."""
        self._engine = cache(load_engine)
        self._networks = FaceNetworks(face_models)
        self._progress = partial(progress_bar, unit="frames", shown=show_progress)

    def dub(self, face: str, audio: str, outfile: str) -> Dub:
        with self.drafting(face, audio, outfile) as (dub, _):
            return dub

    @contextmanager
    def drafting(self, face: str, audio: str, outfile: str) -> Iterator[tuple[Dub, Path]]:
        """Gives the finished video as a draft, which becomes `outfile` when the block ends."""
        format = check_output(outfile, inputs=[face, audio])
        with storage.publishing(outfile) as draft:
            with storage.local_copy(face) as video, storage.local_copy(audio) as sound:
                dub = self._dub(Video.open(video), Sound.open(sound), draft, format)
            yield dub, draft

    def _dub(self, video: Video, sound: Sound, path: Path, format: str) -> Dub:
        started = time.monotonic()
        speech = sound.mono(SAMPLE_RATE)
        tracked, heard = self._track_and_listen(video, speech)
        tracks = tracks_to_dub(tracked)
        if not tracks:
            raise UnusableFile(str(video.path), "no face found")
        seconds = len(speech) / SAMPLE_RATE
        frames = covering(video.pictures(), seconds, tracked.shot_starts[-1], 1 / video.rate)
        expected = max(tracked.frames, round(seconds * video.rate))
        dub = Dub()
        with closing(_Scout(video)) as scout, self._progress("Dubbing", expected) as bar:
            comment = f"Synthetic: lips redrawn by lipsync ({self._engine().name})"
            with closing(
                ahead(self._painted(frames, tracks, heard, scout, dub), _FRAMES_AT_ONCE)
            ) as pictures:
                write_video(path, format, counted(pictures, bar), video, sound, comment)
        dub.frames_added, dub.seconds = dub.frames - tracked.frames, time.monotonic() - started
        return dub

    def _track_and_listen(self, video: Video, speech: np.ndarray) -> tuple[TrackedVideo, np.ndarray]:
        """Both at once. Tracking gets the other thread, because it can be called off between frames."""
        wanted = True
        with self._progress("Tracking", video.expected_frames) as bar, ThreadPoolExecutor(1) as background:
            pictures = takewhile(lambda _: wanted, counted(video.pictures(), bar))
            tracking = background.submit(track_faces, pictures, self._networks)
            try:
                heard = self._engine().listen(speech)
                return tracking.result(), heard
            finally:
                wanted = False

    def _painted(
        self,
        frames: Iterable[tuple[int, Picture]],
        tracks: list[Track],
        heard: np.ndarray,
        scout: "_Scout",
        dub: Dub,
    ) -> Iterator[Picture]:
        track_at = {index: track for track in tracks for index in track.frames}
        painters: dict[Track, Painter] = {}
        for track, run in groupby(frames, key=lambda frame: track_at.get(frame[0])):
            while batch := list(islice(run, _FRAMES_AT_ONCE)):
                dub.frames += len(batch)
                if not track:
                    yield from (picture for _, picture in batch)
                    continue
                if track not in painters:
                    # A painter holds much, so only those that a bounce could come back to are kept.
                    gone = track.first - longest_bounce(batch[0][1])
                    painters = {old: paint for old, paint in painters.items() if old.frames.stop > gone}
                    painters[track] = self._engine().painter(track, heard, partial(scout.pictures, track))
                dub.frames_dubbed += len(batch)
                yield from painters[track]([Cue(picture, index - track.first) for index, picture in batch])


def check_output(outfile: str, inputs: Sequence[str]) -> str:
    """Refuse an output that cannot be written or must not be; else name its container format."""
    cluster.refuse_disposable(outfile)
    if any(storage.same_file(outfile, path) for path in inputs):
        raise UnusableFile(outfile, "is also an input", "give the output another name")
    if storage.is_folder(outfile):
        raise UnusableFile(outfile, "is a folder, not a file")
    return container_format(outfile)


class _Scout:
    """A second decoder, which runs ahead to fetch the frames that an engine wants to see first."""

    def __init__(self, video: Video) -> None:
        self._pictures = video.pictures()
        self._next = 0

    def pictures(self, track: Track, positions: Sequence[int]) -> Iterator[Picture]:
        for position in positions:
            skipped, self._next = track.first + position - self._next, track.first + position + 1
            yield next(islice(self._pictures, skipped, None))

    def close(self) -> None:
        self._pictures.close()
