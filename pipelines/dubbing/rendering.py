"""Passing a dub's frames through an engine, take by take."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pipelines.dubbing.engine import Engine, RendererFactory, Take, TakeFrame
from pipelines.dubbing.speaker_selection import SpeakerSelection
from pipelines.dubbing.timeline import Timeline
from pipelines.faces.boxes import BoxOptions
from pipelines.faces.track_file import FaceTracks
from pipelines.media import fields
from pipelines.media.frame import Frame
from pipelines.media.timing import interpolate_rows
from pipelines.media.video import Video
from pipelines.utils.threads import batched, map_ahead

if TYPE_CHECKING:  # it imports torch
    from pipelines.faces.occlusion_finder import OcclusionFinder

_MOST_BYTES_AT_ONCE = 128 * 2**20
_MOST_SCOUTED_AT_ONCE = 4  # frames
_NO_TAKE = -1
_HIDDEN_SHARES = 0.4, 0.6  # of a mouth


class Shown(NamedTuple):
    frame: int
    """Its index in the source."""
    before: Frame
    after: Frame
    covered: bool = False
    """Whether its occlusion mask hides so much of the mouth that it is passed through."""
    doubts: Sequence[str] = ()
    """Those of its take."""


class Pace(NamedTuple):
    frames: int
    """In a batch."""
    threads: int

    @classmethod
    def of(cls, video: Video, engine: Engine, batch_size: int | None) -> "Pace":
        fitting = max(_MOST_BYTES_AT_ONCE // video.layout.frame_bytes, 1)
        return cls(min(batch_size or engine.batch_size, fitting), engine.render_threads)


def painted(
    video: Video,
    tracks: FaceTracks,
    cast: SpeakerSelection,
    timeline: Timeline,
    prepare: RendererFactory,
    finder: "OcclusionFinder",
    boxing: BoxOptions,
    pace: Pace,
) -> Generator[Shown, None, None]:
    take_at = np.full(len(tracks.times), _NO_TAKE, np.int32)
    for number, take in enumerate(cast.takes):
        take_at[take["frame"]] = number
    comes_back = set(take_at[timeline.bounced].tolist())
    painters: dict[int, _TakePainter] = {}

    with closing(_Scout(video)) as scout, closing(timeline.frames(video.frames)) as frames:
        for number, run in groupby(frames, key=lambda frame: int(take_at[frame[0]])):
            if number == _NO_TAKE:
                yield from (Shown(index, picture, picture) for index, picture in run)
                continue
            if number not in painters:
                painters = {kept: painters[kept] for kept in comes_back & painters.keys()}  # each holds much
                seen = cast.takes[number]
                painters[number] = _TakePainter(
                    _load(seen, tracks, cast, boxing), seen["frame"], video, finder
                )
                painters[number].prepare(prepare, scout, min(pace.frames, _MOST_SCOUTED_AT_ONCE))
            work = partial(painters[number].paint, cast.strengths)
            with closing(map_ahead(work, batched(run, pace.frames), pace.threads)) as batches:
                yield from chain.from_iterable(batches)


class _TakePainter:
    """Shows an engine one take, with a mask for each picture. Interlaced video is shown field by field."""

    def __init__(self, take: Take, frames: np.ndarray, video: Video, finder: "OcclusionFinder") -> None:
        self._frames, self._first_field = frames, video.layout.first_field
        self._take = _at_field_rate(take, 1 / float(video.rate)) if self._first_field else take
        self._pictures_per_frame = 2 if self._first_field else 1
        self._find_occlusions = finder.for_face(self._take)

    def prepare(self, prepare: RendererFactory, scout: "_Scout", batch_size: int) -> None:
        def picture_at(position: int) -> Frame:
            row, field = divmod(position, self._pictures_per_frame)
            return self._split(scout.frame(self._frames[row]))[field]

        def look_ahead(positions: Sequence[int]) -> Iterator[TakeFrame]:
            for batch in batched(iter(positions), batch_size):
                yield from self._cues([picture_at(position) for position in batch], batch)

        self._painter = prepare(self._take, look_ahead)

    def paint(self, strengths: np.ndarray, batch: list[tuple[int, Frame]]) -> list[Shown]:
        count = self._pictures_per_frame
        rows = np.searchsorted(self._frames, [index for index, _ in batch])
        pictures = [each for _, picture in batch for each in self._split(picture)]
        cues = self._cues(pictures, [count * row + field for row in rows for field in range(count)])
        results = batched(iter(self._painter(cues)), count)
        shown = []
        for (index, before), cue, parts in zip(batch, cues[::count], results, strict=True):
            after = fields.woven(before, parts, self._first_field) if self._first_field else parts[0]
            strength = float(strengths[index]) * self._strength_behind_occlusion(cue)
            after = after if strength == 1 else before.mixed(after, strength)
            shown.append(Shown(index, before, after, strength == 0, self._take.doubts))
        return shown

    def _split(self, picture: Frame) -> list[Frame]:
        return fields.split(picture, self._first_field) if self._first_field else [picture]

    def _cues(self, pictures: Sequence[Frame], positions: Sequence[int]) -> list[TakeFrame]:
        return list(map(TakeFrame, pictures, positions, self._find_occlusions(pictures, positions)))

    def _strength_behind_occlusion(self, cue: TakeFrame) -> float:
        """What is left of a mouth that is mostly hidden would not fit a new one, so the effect fades out."""
        hidden = cue.occlusion.share_of_lips(self._take.landmarks[cue.position]) if cue.occlusion else 0
        return float(np.interp(hidden, _HIDDEN_SHARES, (1, 0)))


def _load(seen: np.ndarray, tracks: FaceTracks, cast: SpeakerSelection, boxing: BoxOptions) -> Take:
    frames = seen["frame"]
    landmarks = tracks.landmarks(seen["track"][0], frames)
    # A cover that comes or goes is partly there in the frames that fade.
    doubts = 2 * seen["unclear"] + (cast.strengths[frames] < 1)
    return Take(tracks.times[frames], landmarks, np.flatnonzero(doubts == doubts.min()), boxing)


def _at_field_rate(take: Take, period: float) -> Take:
    """The mesh sees both fields of a frame at once, and so finds the face halfway between their moments."""
    times = (take.times[:, None] + (0, period / 2)).ravel()
    times = np.minimum.accumulate(times[::-1])[::-1]  # a frame may be shorter than the stated rate says
    landmarks = take.landmarks
    if len(landmarks):
        rows = np.interp(times - period / 4, take.times, np.arange(len(take)))
        landmarks = interpolate_rows(landmarks.reshape(len(take), -1), rows).astype(np.float32)
        landmarks = landmarks.reshape(len(times), *take.landmarks.shape[1:])
    return Take(times, landmarks, (2 * take.clear[:, None] + (0, 1)).ravel(), take.box_options)


class _Scout:
    """A second decoder, which runs ahead to fetch the frames that an engine wants to see first."""

    def __init__(self, video: Video) -> None:
        self._video, self._pictures, self._next = video, video.frames(), 0

    def frame(self, frame: int) -> Frame:
        if frame < self._next - 1:  # a loop has come round
            self._pictures.close()
            self._pictures, self._next = self._video.frames(), 0
        if frame >= self._next:
            self._latest = next(islice(self._pictures, frame - self._next, None))
            self._next = frame + 1
        return self._latest

    def close(self) -> None:
        self._pictures.close()
