"""Decoding sound."""

from collections.abc import Generator
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path

import av
import numpy as np

from pipelines.errors import UnusableFile
from pipelines.media.container import decoded_frames, open_media

# Timestamps are rounded, to a millisecond in some containers; only a larger jump is a gap.
_SMALLEST_GAP_SECONDS = 0.02
_LARGEST_OVERLAP_SECONDS = 0.5


@dataclass(frozen=True)
class Sound:
    """The first sound track of a file."""

    path: Path
    rate: int
    channels: int
    start: float
    """The time in the file that counts as zero."""

    @classmethod
    def open(cls, path: Path, start: float | None = None) -> "Sound":
        with open_media(path) as container:
            if not container.streams.audio:
                raise UnusableFile(str(path), "has no sound")
            stream = container.streams.audio[0]
            if stream.codec_context is None or not stream.rate:
                raise UnusableFile(str(path), "sound is damaged", "its format is unknown")
            if start is None:
                start = (container.start_time or 0) / av.time_base
            return cls(path, stream.rate, stream.channels, start)

    def blocks(self, rate: int, layout: str | None = None) -> Generator[np.ndarray, None, None]:
        """(channels, samples) floats from time zero on. Gaps in the track become silence."""
        position, start = 0, self.start
        for frame in self._resampled(rate, layout):
            block: np.ndarray = frame.to_ndarray()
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

    def mono(self, rate: int) -> np.ndarray:
        """The whole track. Surround is mixed down first: a plain mean would bury its dialogue."""
        blocks = self.blocks(rate, "stereo" if self.channels > 2 else None)
        return np.concatenate([block.mean(axis=0) for block in blocks])

    def _resampled(self, rate: int, layout: str | None) -> Generator[av.AudioFrame, None, None]:
        with open_media(self.path) as container:
            frames = decoded_frames(container, container.streams.audio[0], self.path)
            # A track may change its form midway, and a resampler takes only one.
            for (_, _, its_layout), run in groupby(frames, lambda f: (f.format.name, f.rate, f.layout.name)):
                layout = layout or its_layout
                resampler = av.AudioResampler("fltp", layout, rate)
                for frame in chain(run, [None]):
                    yield from resampler.resample(frame)
