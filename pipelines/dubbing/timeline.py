"""Fitting a video to audio of another length: which source frame is shown at each moment of a dub."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice, pairwise
from tempfile import TemporaryFile

import numpy as np

from pipelines.media.frame import Frame
from pipelines.media.timing import bounce_indices

_LENGTH_TOLERANCE_FRAMES = 2.001  # lengths that are this close count as equal
_MAX_BOUNCE_SECONDS = 10
_MAX_BOUNCE_BYTES = 2**30


@dataclass(frozen=True)
class Timeline:
    """The source's first `kept_frames` frames, followed by a bounce or a loop if the audio is longer."""

    kept_frames: int
    seconds: float
    """The length of the output."""
    bounce_range: range = range(0)
    """The source frames that play backwards and forwards after the end."""
    looped: bool = False

    @classmethod
    def plan(
        cls,
        times: np.ndarray,
        video_seconds: float,
        last_shot: range,
        frame_bytes: int,
        audio_seconds: float,
        length: str,
    ) -> "Timeline":
        """Plan the output for a source with frames at these `times`. `length` is one of:

        - `bounce`: for longer audio, play the end of the last shot backwards and forwards.
        - `loop`: for longer audio, play the video again from its start.
        - `cut`: end with the shorter of the two.
        - `sound`: end with the audio, by cutting or by bouncing.

        A still image is always shown for as long as the audio.
        """
        frame_count = len(times)
        is_still = frame_count <= 1
        # Browsers' recordings state a rate of 1000, so the period is measured from the times.
        period = video_seconds if is_still else float(np.median(np.diff(times)))
        video_seconds = max(video_seconds, times[-1] + period)
        if abs(audio_seconds - video_seconds) <= _LENGTH_TOLERANCE_FRAMES * period:
            return cls(frame_count, max(audio_seconds, video_seconds))
        if not is_still and (length == "cut" or (length == "sound" and audio_seconds < video_seconds)):
            return cls(int(np.searchsorted(times, audio_seconds)), min(audio_seconds, video_seconds))
        if audio_seconds < video_seconds:
            return cls(frame_count, video_seconds)
        if length == "loop" and not is_still:
            return cls(frame_count, audio_seconds, looped=True)
        bounce_seconds = min(audio_seconds - video_seconds, _MAX_BOUNCE_SECONDS)
        first_needed = int(np.searchsorted(times, times[last_shot[-1]] - bounce_seconds)) - 1
        first_that_fits = last_shot.stop - max(_MAX_BOUNCE_BYTES // frame_bytes, 1)
        first = max(last_shot.start, first_needed, first_that_fits)
        return cls(frame_count, audio_seconds, bounce_range=range(first, last_shot.stop))

    def frames(self, decode: Callable[[], Iterable[Frame]]) -> Generator[tuple[int, Frame], None, None]:
        """Yield each output frame's index in the source, and the frame with its time in the output.

        Each call of `decode` must start again from the source's first frame.
        """
        if self.bounce_range:
            yield from self._bounced_frames(decode())
        elif self.looped:
            yield from self._looped_frames(decode)
        else:
            yield from enumerate(islice(decode(), self.kept_frames))

    def _looped_frames(self, decode: Callable[[], Iterable[Frame]]) -> Iterator[tuple[int, Frame]]:
        loop_start = Fraction(0)
        while True:
            for index, frame in enumerate(decode()):
                if loop_start + frame.time >= self.seconds:
                    return
                yield index, replace(frame, time=loop_start + frame.time)
            # The last frame lasts for at least the mean period, whatever duration it states.
            loop_start += frame.time + max(frame.duration, frame.time / max(index, 1))

    def _bounced_frames(self, frames: Iterable[Frame]) -> Iterator[tuple[int, Frame]]:
        # Video decodes only forwards, and seconds of it are too large for memory, so they go to a file.
        with TemporaryFile(prefix="lipsync-") as file:
            offsets_and_times = []
            last_gap = last_time = Fraction(0)
            for index, frame in enumerate(frames):
                last_gap = frame.time - last_time
                last_time = frame.time
                if index in self.bounce_range:
                    offsets_and_times.append((file.tell(), frame.time))
                    file.writelines(plane.tobytes() for plane in frame.planes)
                yield index, frame

            time = last_time + max(frame.duration, last_gap)
            for position, next_position in pairwise(bounce_indices(len(offsets_and_times))):
                if time >= self.seconds - 1e-6:
                    return
                offset, source_time = offsets_and_times[position]
                _, next_source_time = offsets_and_times[next_position]
                duration = abs(next_source_time - source_time) or last_gap or frame.duration
                file.seek(offset)
                planes = tuple(
                    np.frombuffer(file.read(plane.nbytes), plane.dtype).reshape(plane.shape)
                    for plane in frame.planes
                )
                repeated = replace(frame, planes=planes, time=time, duration=duration, captions=b"")
                yield self.bounce_range[position], repeated
                time += duration
