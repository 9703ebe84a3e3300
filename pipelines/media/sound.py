"""Decoding sound."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from pipelines.errors import UnusableFile
from pipelines.media.container import open_media

# Timestamps are rounded, to a millisecond in some containers; only a larger jump is a gap.
_SMALLEST_GAP_SECONDS = 0.02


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
        position = 0
        for frame in self._resampled(rate, layout):
            block: np.ndarray = frame.to_ndarray()
            gap = 0 if frame.time is None else round((frame.time - self.start) * rate) - position
            if position == 0 or abs(gap) > _SMALLEST_GAP_SECONDS * rate:
                block = np.pad(block, ((0, 0), (gap, 0))) if gap > 0 else block[:, -gap:]
            position += block.shape[1]
            if block.size:
                yield block
        if position == 0:
            raise UnusableFile(str(self.path), "has no sound", "the track is empty")

    def mono(self, rate: int) -> np.ndarray:
        """The whole track as the mean of its channels."""
        return np.concatenate([block.mean(axis=0) for block in self.blocks(rate)])

    def _resampled(self, rate: int, layout: str | None) -> Generator[av.AudioFrame, None, None]:
        resampler = av.AudioResampler("fltp", layout, rate)
        reached = 0.0
        with open_media(self.path) as container:
            try:
                for frame in container.decode(audio=0):
                    reached = frame.time or reached
                    yield from resampler.resample(frame)
                yield from resampler.resample(None)
            except (av.FFmpegError, ValueError) as error:
                raise UnusableFile(
                    str(self.path), "sound is damaged", f"breaks at {reached:.2f} s"
                ) from error
