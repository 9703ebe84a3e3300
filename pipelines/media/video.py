"""Decoding video into upright pictures with their times."""

import math
from collections.abc import Generator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from pipelines.errors import UnusableFile
from pipelines.media.closed_captions import captions_of
from pipelines.media.container import (
    OnDamage,
    decoded_frames,
    open_media,
    stated_seconds,
    thread_budget,
    video_stream,
)
from pipelines.media.filters import chroma_siting
from pipelines.media.frame import Frame
from pipelines.media.layout import Layout, Orientation
from pipelines.media.scan import scan
from pipelines.media.stills import foreign_profile, is_animated_webp


@dataclass(frozen=True)
class Video:
    """A video or a still picture on disk. Its first frame is at time zero."""

    path: Path
    still: bool
    layout: Layout
    rate: Fraction
    time_base: Fraction
    start: float
    """When the first frame is shown, on the clock that the file's sound shares."""
    seconds: float
    """As the file states it; zero if it does not."""
    first_only: bool = False

    @classmethod
    def open(cls, path: Path) -> "Video":
        if is_animated_webp(path):
            raise UnusableFile(
                str(path), "is an animated WebP, which FFmpeg cannot decode", "save it as a GIF or an MP4"
            )
        with open_media(path) as container:
            stream = video_stream(container, path)
            first = next(decoded_frames(container, stream, path), None)
            if first is None:
                raise UnusableFile(str(path), "has no frames")
            still = stream.frames == 1 or container.format.name.endswith(("image2", "_pipe"))
            rate = Fraction(25) if still else stream.guessed_rate or stream.average_rate or Fraction(25)
            time_base = 1 / rate if still else stream.time_base or 1 / rate
            layout = Layout.of(first, stream, still, foreign_profile(path) if still else None)
            return cls(
                path, still, layout, rate, time_base, first.time or 0.0, stated_seconds(container, stream)
            )

    def scanned(self) -> "Video":
        """Read through the file for a larger size, later transparency, and a length that is not stated."""
        if self.still:
            return self
        found, layout = scan(self.path), self.layout
        if len(found.sizes) > 1:
            layout = layout.holding(found.sizes)
        layout = replace(layout, transparent=layout.transparent or found.transparent)
        return replace(self, layout=layout, seconds=self.seconds or found.seconds)

    def held(self, rate: Fraction) -> "Video":
        """Its first frame alone, as a still picture that is shown at this rate."""
        layout = replace(self.layout, first_field=None)
        return replace(
            self, still=True, layout=layout, rate=rate, time_base=1 / rate, seconds=0.0, first_only=True
        )

    @property
    def expected_frames(self) -> int | None:
        return round(self.seconds * self.rate) or None

    def chroma_siting(self) -> str:
        """Where the colour samples of its pictures lie, if they are the source's own and that matters."""
        if self.layout.chroma != "420" or self.layout.orientation != Orientation() or self.layout.window:
            return "unspecified"
        with open_media(self.path) as container:
            return chroma_siting(
                next(decoded_frames(container, video_stream(container, self.path), self.path))
            )

    def frames(self, on_damage: OnDamage | None = None) -> Generator[Frame, None, None]:
        """With `on_damage`, a damaged video is salvaged rather than refused."""
        last_fault: float | None = None

        def note(at: float) -> None:
            nonlocal last_fault
            last_fault = at
            if on_damage:
                on_damage(at)

        with open_media(self.path) as container:
            stream = video_stream(container, self.path)
            # Threads report a fault late or not at all, and hide it differently from run to run.
            stream.thread_type, stream.thread_count = "AUTO", 1 if on_damage else thread_budget()
            layout, tick = self.layout, stream.time_base or self.time_base
            origin, previous = None, None
            for frame in decoded_frames(container, stream, self.path, note if on_damage else None):
                if last_fault is not None and frame.key_frame and (frame.time or math.inf) > last_fault:
                    last_fault = None
                # AVI stores no times of showing, and FFmpeg's guesses at them are out of order.
                stamp = frame.dts if container.format.name == "avi" else frame.pts
                time = None if stamp is None else stamp * tick
                if origin is None:
                    origin = time or Fraction(0)
                if time is not None:
                    time -= origin
                if time is None or (previous and time <= previous.time):
                    time = previous.time + previous.duration if previous else Fraction(0)
                duration = (not self.still and frame.duration * tick) or 1 / self.rate
                planes, damaged = layout.planes(frame), last_fault is not None
                captions = b"" if self.still else captions_of(frame, stream.codec_context.name)
                previous = Frame(
                    planes, layout.colour, layout.pixel_aspect, time, duration, damaged, captions
                )
                yield previous
                if self.first_only:
                    return
