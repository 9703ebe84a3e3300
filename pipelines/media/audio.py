"""Decoding sound."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path

import av
import numpy as np

from pipelines.errors import UnusableFile
from pipelines.media.audio_headers import Part, framing_of
from pipelines.media.container import (
    OnDamage,
    decoded_frames,
    default_stream,
    moving_streams,
    open_media,
    stated_seconds,
)

# Timestamps are rounded, to a millisecond in some containers; only a larger jump is a gap.
_SMALLEST_GAP_SECONDS = 0.02
_LARGEST_OVERLAP_SECONDS = 0.5
_CANCELLED = 0.1  # the share of the loudest channel's energy that a mean of channels in phase keeps


@dataclass(frozen=True)
class AudioTrack:
    """The sound track of a file that a player would choose."""

    path: Path
    rate: int
    channels: int
    layout: str
    language: str | None
    start: float
    """The time in the file that counts as zero: by default its first picture's, or else its own start."""
    seconds: float
    """As the file states it; zero if it does not."""
    on_damage: OnDamage | None = None
    """With this, a damaged track is salvaged rather than refused."""
    track: int = 0
    """Which of the file's sound tracks it is, from 0."""
    languages: tuple[str | None, ...] = (None,)
    """That of each sound track in the file."""
    parts: tuple[Part, ...] = (Part(),)

    @classmethod
    def open(cls, path: Path, start: float | None = None, on_damage: OnDamage | None = None) -> "AudioTrack":
        with open_media(path) as container:
            if not container.streams.audio:
                raise UnusableFile(str(path), "has no sound")
            stream = default_stream(tracks := container.streams.audio)
            if stream.codec_context is None or not stream.rate:
                raise UnusableFile(str(path), "sound is damaged", "its format is unknown")
            if start is None:
                first = [*moving_streams(container), stream][0]
                start = float((first.start_time or 0) * (first.time_base or 0))
            seconds, framing = stated_seconds(container, stream), framing_of(path, container.format.name)
            sound = cls(
                path,
                stream.rate,
                stream.channels,
                stream.layout.name,
                stream.language,
                start,
                seconds,
                on_damage,
                tracks.index(stream),
                tuple(each.language for each in tracks),
                tuple(framing.parts),
            )
        if framing.is_cut_off and not on_damage:
            salvaged = replace(sound, on_damage=lambda _: None)
            raise UnusableFile(
                str(path), "sound is cut off", f"breaks at {salvaged.measured_seconds():.2f} s"
            )
        return sound

    def blocks(self, rate: int, layout: str | None = None) -> Generator[np.ndarray, None, None]:
        """(channels, samples) floats from time zero on. Gaps in the track become silence."""
        position, start = 0, self.start
        for frame in self._resampled(rate, layout or self.layout):
            block: np.ndarray = frame.to_ndarray().reshape(frame.samples, -1).T
            gap = 0 if frame.time is None else round((frame.time - start) * rate) - position
            if position and gap < -_LARGEST_OVERLAP_SECONDS * rate:
                start += gap / rate  # recordings joined end to end: the clock starts again
            elif position == 0 or abs(gap) > _SMALLEST_GAP_SECONDS * rate:
                for filled in range(0, gap, rate):
                    yield np.zeros((len(block), min(rate, gap - filled)), np.float32)
                position += max(gap, 0)
                block = block[:, max(-gap, 0) :]
            position += block.shape[1]
            if block.size:
                yield block
        if position == 0:
            raise UnusableFile(str(self.path), "has no sound", "the track is empty")

    def measured_seconds(self) -> float:
        return sum(block.shape[1] for block in self.blocks(self.rate)) / self.rate

    def mono(self, rate: int) -> np.ndarray:
        return np.concatenate(list(self.mono_blocks(rate)))

    def mono_blocks(self, rate: int) -> Iterator[np.ndarray]:
        """The mean of the channels, or the loudest one where they cancel, as a miswired cable's do."""
        # Surround is mixed down first: a plain mean would bury its dialogue.
        surround = 2 < self.channels <= 8
        energies, mean_energy = np.zeros(2 if surround else self.channels), 0.0
        for block in self.blocks(rate, "stereo" if surround else None):
            mean = block.mean(axis=0)
            energies += np.square(block).sum(axis=1)
            mean_energy += float(mean @ mean)
            yield block[energies.argmax()] if mean_energy < _CANCELLED * energies.max() else mean

    def _resampled(self, rate: int, layout: str) -> Generator[av.AudioFrame, None, None]:
        # A track may change its form midway, and a resampler takes only one.
        for _, run in groupby(
            self._frames(), lambda frame: (frame.format.name, frame.rate, frame.layout.name)
        ):
            resampler = av.AudioResampler("flt", layout, rate)
            for frame in chain(run, [None]):
                yield from resampler.resample(frame)

    def _frames(self) -> Generator[av.AudioFrame, None, None]:
        for part in self.parts:
            with open_media(self.path, options=part.options) as container:
                stream = container.streams.audio[self.track]
                for frame in decoded_frames(container, stream, self.path, self.on_damage):
                    if len(self.parts) > 1:  # each has a clock of its own, and simply follows the last
                        frame.pts = None
                    yield frame
