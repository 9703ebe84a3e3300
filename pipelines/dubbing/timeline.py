"""Which source frame is shown at each moment of a dub."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice, pairwise
from tempfile import TemporaryFile

import numpy as np

from pipelines.media.frame import Frame
from pipelines.media.timing import bounce

_FRAMES_THAT_MAKE_NO_DIFFERENCE = 2.001
_BOUNCE_SECONDS, _BOUNCE_BYTES = 10, 2**30


@dataclass(frozen=True)
class Timeline:
    kept: int
    """How many of the source's frames are shown."""
    seconds: float
    bounced: range = range(0)
    """The frames that go on to and fro."""
    looped: bool = False

    @classmethod
    def plan(
        cls, times: np.ndarray, end: float, last_shot: range, frame_bytes: int, sound: float, length: str
    ) -> "Timeline":
        """For frames at these times, of which the last stops at `end`, and so many seconds of `sound`."""
        frames = len(times)
        # Browsers' recordings state a rate of 1000, so the times themselves are asked.
        period = float(np.median(np.diff(times))) if frames > 1 else end
        end = max(end, times[-1] + period)
        if abs(sound - end) <= _FRAMES_THAT_MAKE_NO_DIFFERENCE * period:
            return cls(frames, max(sound, end))
        if (length == "cut" or (length == "sound" and sound < end)) and frames > 1:
            return cls(int(np.searchsorted(times, sound)), min(sound, end))
        if sound < end:
            return cls(frames, end)
        if length == "loop" and frames > 1:
            return cls(frames, sound, looped=True)
        reach = np.searchsorted(times, times[last_shot[-1]] - min(sound - end, _BOUNCE_SECONDS)) - 1
        first = max(last_shot.start, int(reach), last_shot.stop - max(_BOUNCE_BYTES // frame_bytes, 1))
        return cls(frames, sound, bounced=range(first, last_shot.stop))

    def frames(self, source: Callable[[], Iterable[Frame]]) -> Generator[tuple[int, Frame], None, None]:
        """Each picture as it is to be shown, with its index in the source."""
        if self.bounced:
            yield from self._bouncing(source())
        elif self.looped:
            yield from self._looping(source)
        else:
            yield from enumerate(islice(source(), self.kept))

    def _looping(self, source: Callable[[], Iterable[Frame]]) -> Iterator[tuple[int, Frame]]:
        start = Fraction(0)
        while True:
            for index, picture in enumerate(source()):
                if start + picture.time >= self.seconds:
                    return
                yield index, replace(picture, time=start + picture.time)
            start += picture.time + max(picture.duration, picture.time / max(index, 1))

    def _bouncing(self, pictures: Iterable[Frame]) -> Iterator[tuple[int, Frame]]:
        # Video decodes only forwards, and seconds of it are too large to hold.
        with TemporaryFile(prefix="lipsync-") as file:
            stored, gap, last_time = [], Fraction(0), Fraction(0)
            for index, last in enumerate(pictures):
                gap, last_time = last.time - last_time, last.time
                if index in self.bounced:
                    stored.append((file.tell(), last.time))
                    file.writelines(plane.tobytes() for plane in last.planes)
                yield index, last
            time = last.time + max(last.duration, gap)
            for position, following in pairwise(bounce(len(stored))):
                if time >= self.seconds - 1e-6:
                    return
                place, own_time = stored[position]
                period = abs(stored[following][1] - own_time) or gap or last.duration
                file.seek(place)
                planes = tuple(
                    np.frombuffer(file.read(p.nbytes), p.dtype).reshape(p.shape) for p in last.planes
                )
                yield (
                    self.bounced[position],
                    replace(last, planes=planes, time=time, duration=period, captions=b""),
                )
                time += period
