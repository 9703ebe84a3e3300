"""A dub's second pass: sending the frames through the engine, take by take.

This module does what every engine needs: it batches frames, finds occlusions, splits interlaced frames into
fields, and fades between the source and the dub.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pipelines.dubbing.engine import Engine, Take, TakeFrame
from pipelines.dubbing.plan import DubPlan
from pipelines.media import timing
from pipelines.media.frame import Frame
from pipelines.media.timing import interpolate_rows
from pipelines.media.video import Video
from pipelines.utils.threads import batched, map_ahead, prefetch

if TYPE_CHECKING:  # it imports torch
    from pipelines.faces.occlusion_finder import OcclusionFinder

_MAX_BATCH_BYTES = 128 * 2**20
_MAX_LOOK_AHEAD_BATCH_FRAMES = 4
_NO_TAKE = -1
_FADE_OUT_OCCLUDED_SHARES = (0.4, 0.6)  # the dub fades out between these shares of the lips being hidden


class RenderedFrame(NamedTuple):
    """One output frame, before and after dubbing."""

    source_index: int
    source: Frame
    dubbed: Frame
    is_occluded: bool = False
    """Whether so much of the mouth is hidden that the frame was left unchanged."""
    review_reasons: Sequence[str] = ()
    """The reasons for a review that the engine gave for the frame's take."""


@contextmanager
def render_in_background(
    plan: DubPlan, engine: Engine, finder: "OcclusionFinder", batch_size: int | None
) -> Iterator[Iterator[RenderedFrame]]:
    """Yield an iterator over the output frames, which another thread renders one batch ahead.

    `batch_size` replaces the engine's own. Either is reduced if the frames are very large.
    """
    frames_that_fit = max(_MAX_BATCH_BYTES // plan.video.layout.frame_bytes, 1)
    batch_size = min(batch_size or engine.batch_size, frames_that_fit)
    with (
        closing(_render_frames(plan, finder, batch_size, engine.render_threads)) as frames,
        closing(prefetch(frames, batch_size)) as prefetched,
    ):
        yield prefetched


def _render_frames(
    plan: DubPlan, finder: "OcclusionFinder", batch_size: int, threads: int
) -> Generator[RenderedFrame, None, None]:
    takes = plan.selection.takes
    take_of_frame = np.full(len(plan.tracking.tracks.times), _NO_TAKE, np.int32)
    for take_index, observations in enumerate(takes):
        take_of_frame[observations["frame"]] = take_index
    bounced_takes = set(take_of_frame[plan.timeline.bounce_range].tolist())
    renderers: dict[int, _TakeRenderer] = {}

    with (
        closing(_LookAheadDecoder(plan.video)) as decoder,
        closing(plan.timeline.frames(plan.video.frames)) as indexed_frames,
    ):
        for take_index, run in groupby(indexed_frames, key=lambda pair: int(take_of_frame[pair[0]])):
            if take_index == _NO_TAKE:
                yield from (RenderedFrame(index, frame, frame) for index, frame in run)
                continue
            if take_index not in renderers:
                # A renderer holds much memory, so keep only those that a bounce will come back to.
                renderers = {index: renderers[index] for index in bounced_takes & renderers.keys()}
                renderers[take_index] = _TakeRenderer(plan, takes[take_index], finder, decoder, batch_size)
            batches = batched(run, batch_size)
            with closing(map_ahead(renderers[take_index].render, batches, threads)) as rendered_batches:
                yield from chain.from_iterable(rendered_batches)


class _TakeRenderer:
    """Wraps the engine's renderer for one take.

    The engine sees interlaced video field by field. Here a progressive frame counts as a single field.
    """

    def __init__(
        self,
        plan: DubPlan,
        observations: np.ndarray,
        finder: "OcclusionFinder",
        decoder: "_LookAheadDecoder",
        batch_size: int,
    ) -> None:
        self._source_indices = observations["frame"]
        self._strengths = plan.selection.strengths
        self._first_field = plan.video.layout.first_field
        self._fields_per_frame = 2 if self._first_field else 1
        self._take = _load_take(plan, observations)
        if self._first_field:
            self._take = _at_field_rate(self._take, 1 / float(plan.video.rate))
        self._find_occlusions = finder.for_face(self._take)

        def decode_field(position: int) -> Frame:
            row, field = divmod(position, self._fields_per_frame)
            return self._split_fields(decoder.frame_at(self._source_indices[row]))[field]

        def look_ahead(positions: Sequence[int]) -> Iterator[TakeFrame]:
            for batch in batched(iter(positions), min(batch_size, _MAX_LOOK_AHEAD_BATCH_FRAMES)):
                yield from self._to_take_frames([decode_field(position) for position in batch], batch)

        self._render_fields = plan.make_renderer(self._take, look_ahead)

    def render(self, batch: list[tuple[int, Frame]]) -> list[RenderedFrame]:
        """Dub a batch of frames, each of which comes with its index in the source."""
        per_frame = self._fields_per_frame
        rows = np.searchsorted(self._source_indices, [index for index, _ in batch])
        take_frames = self._to_take_frames(
            [field for _, frame in batch for field in self._split_fields(frame)],
            positions=[per_frame * row + field for row in rows for field in range(per_frame)],
        )
        fields_by_frame = batched(iter(self._render_fields(take_frames)), per_frame)
        rendered = []
        for (index, source), take_frame, new_fields in zip(
            batch, take_frames[::per_frame], fields_by_frame, strict=True
        ):
            dubbed = (
                timing.weave_fields(source, new_fields, self._first_field)
                if self._first_field
                else new_fields[0]
            )
            strength = float(self._strengths[index]) * self._strength_behind_occlusion(take_frame)
            if strength != 1:
                dubbed = source.cross_fade(dubbed, strength)
            rendered.append(RenderedFrame(index, source, dubbed, strength == 0, self._take.review_reasons))
        return rendered

    def _split_fields(self, frame: Frame) -> list[Frame]:
        return timing.split_fields(frame, self._first_field) if self._first_field else [frame]

    def _to_take_frames(self, frames: Sequence[Frame], positions: Sequence[int]) -> list[TakeFrame]:
        return list(map(TakeFrame, frames, positions, self._find_occlusions(frames, positions)))

    def _strength_behind_occlusion(self, take_frame: TakeFrame) -> float:
        """Return 1, falling to 0 as the mouth is hidden: what is left of it would not fit a new mouth."""
        if not take_frame.occlusion:
            return 1.0
        occluded_share = take_frame.occlusion.hidden_lip_fraction(self._take.landmarks[take_frame.position])
        return float(np.interp(occluded_share, _FADE_OUT_OCCLUDED_SHARES, (1, 0)))


def _load_take(plan: DubPlan, observations: np.ndarray) -> Take:
    """Read the landmarks for one of `SpeakerSelection.takes`, and mark its clearest frames."""
    tracks = plan.tracking.tracks
    indices = observations["frame"]
    landmarks = tracks.landmarks(observations["track"][0], indices)
    # Frames that fade are second best: an occlusion that is coming or going is partly there in them.
    penalties = 2 * observations["unclear"] + (plan.selection.strengths[indices] < 1)
    clearest = np.flatnonzero(penalties == penalties.min())
    return Take(tracks.times[indices], landmarks, clearest, plan.box_options)


def _at_field_rate(take: Take, frame_seconds: float) -> Take:
    """Return a take of interlaced frames with a position for each field."""
    times = (take.times[:, None] + (0, frame_seconds / 2)).ravel()
    times = np.minimum.accumulate(times[::-1])[::-1]  # a frame may be shorter than the stated rate says
    landmarks = take.landmarks
    if len(landmarks):
        # The face mesh sees both fields at once, and so finds the face halfway between their times.
        rows = np.interp(times - frame_seconds / 4, take.times, np.arange(len(take)))
        landmarks = interpolate_rows(landmarks.reshape(len(take), -1), rows).astype(np.float32)
        landmarks = landmarks.reshape(len(times), *take.landmarks.shape[1:])
    return Take(times, landmarks, (2 * take.clear_positions[:, None] + (0, 1)).ravel(), take.box_options)


class _LookAheadDecoder:
    """A second decoder, which runs ahead to fetch the frames that an engine wants to see first."""

    def __init__(self, video: Video) -> None:
        self._video = video
        self._frames = video.frames()
        self._next_index = 0

    def frame_at(self, index: int) -> Frame:
        """Decode up to a source frame. Going backwards, as after a loop, starts again from the first."""
        if index < self._next_index - 1:
            self._frames.close()
            self._frames = self._video.frames()
            self._next_index = 0
        if index >= self._next_index:
            self._latest = next(islice(self._frames, index - self._next_index, None))
            self._next_index = index + 1
        return self._latest

    def close(self) -> None:
        self._frames.close()
