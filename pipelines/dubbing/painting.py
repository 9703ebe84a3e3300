"""Passing a dub's frames through an engine, take by take."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, groupby, islice
from typing import NamedTuple

import numpy as np

from pipelines.dubbing.casting import Cast
from pipelines.dubbing.engine import Cue, Engine, Painter, Prepare, Take
from pipelines.dubbing.timeline import Timeline
from pipelines.faces.boxes import Boxing
from pipelines.faces.track_file import FaceTracks
from pipelines.media.picture import Picture
from pipelines.media.video import Video
from pipelines.overlap import batched, in_order

_MOST_BYTES_AT_ONCE = 128 * 2**20
_NO_TAKE = -1


class Shown(NamedTuple):
    frame: int
    """Its index in the source."""
    before: Picture
    after: Picture


class Pace(NamedTuple):
    frames: int
    """In a batch."""
    threads: int

    @classmethod
    def of(cls, video: Video, engine: Engine, batch_size: int | None) -> "Pace":
        fitting = max(_MOST_BYTES_AT_ONCE // video.layout.frame_bytes, 1)
        return cls(min(batch_size or engine.batch_size, fitting), engine.painting_threads)


def painted(
    video: Video,
    tracks: FaceTracks,
    cast: Cast,
    timeline: Timeline,
    prepare: Prepare,
    boxing: Boxing,
    pace: Pace,
) -> Generator[Shown, None, None]:
    take_at, positions = np.full((2, len(tracks.times)), _NO_TAKE, np.int32)
    for number, take in enumerate(cast.takes):
        take_at[take["frame"]], positions[take["frame"]] = number, np.arange(len(take))
    comes_back = set(take_at[timeline.bounced].tolist())
    painters: dict[int, Painter] = {}

    def paint(painter: Painter, batch: list[tuple[int, Picture]]) -> list[Shown]:
        results = painter([Cue(picture, positions[index]) for index, picture in batch])
        return [
            Shown(
                index,
                before,
                after if (strength := float(cast.strengths[index])) == 1 else before.mixed(after, strength),
            )
            for (index, before), after in zip(batch, results, strict=True)
        ]

    with closing(_Scout(video)) as scout, closing(timeline.frames(video.pictures)) as frames:
        for number, run in groupby(frames, key=lambda frame: int(take_at[frame[0]])):
            if number == _NO_TAKE:
                yield from (Shown(index, picture, picture) for index, picture in run)
                continue
            if number not in painters:
                painters = {kept: painters[kept] for kept in comes_back & painters.keys()}  # each holds much
                take = cast.takes[number]
                painters[number] = prepare(
                    _load(take, tracks, cast, boxing), partial(scout.pictures, take["frame"])
                )
            work = partial(paint, painters[number])
            with closing(in_order(work, batched(run, pace.frames), pace.threads)) as batches:
                yield from chain.from_iterable(batches)


def _load(seen: np.ndarray, tracks: FaceTracks, cast: Cast, boxing: Boxing) -> Take:
    frames = seen["frame"]
    landmarks = tracks.landmarks(seen["track"][0], frames)
    # A cover that comes or goes is partly there in the frames that fade.
    doubts = 2 * seen["unclear"] + (cast.strengths[frames] < 1)
    return Take(tracks.times[frames], landmarks, np.flatnonzero(doubts == doubts.min()), boxing)


class _Scout:
    """A second decoder, which runs ahead to fetch the frames that an engine wants to see first."""

    def __init__(self, video: Video) -> None:
        self._video, self._pictures, self._next = video, video.pictures(), 0

    def pictures(self, frames: np.ndarray, positions: Sequence[int]) -> Iterator[Picture]:
        for frame in frames[positions].tolist():
            if frame < self._next:  # a loop has come round
                self._pictures.close()
                self._pictures, self._next = self._video.pictures(), 0
            skipped, self._next = frame - self._next, frame + 1
            yield next(islice(self._pictures, skipped, None))

    def close(self) -> None:
        self._pictures.close()
