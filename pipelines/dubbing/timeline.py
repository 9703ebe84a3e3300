"""Which source frame is shown at each moment of a dub."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from statistics import median_low

from pipelines.media.picture import Picture
from pipelines.media.timing import bounce

_FRAMES_NOT_WORTH_ADDING = 2
_BOUNCE_BYTES = 256 * 2**20


def longest_bounce(picture: Picture) -> int:
    """How many frames like this, at the end of a video, may be shown again."""
    return max(_BOUNCE_BYTES // picture.nbytes, 1)


def covering(
    pictures: Iterable[Picture], seconds: float, last_shot: int, period: Fraction
) -> Iterator[tuple[int, Picture]]:
    """Every frame with its index; then, if the sound goes on, the end of the last shot to and fro."""
    tail: deque[tuple[int, Picture]] = deque()
    for index, picture in enumerate(pictures):
        yield index, picture
        if index >= last_shot:
            tail.append((index, picture))
            if len(tail) > longest_bounce(picture):
                tail.popleft()
    if len(tail) > 1:  # browsers' recordings state a rate of 1000
        period = median_low(later.time - earlier.time for (_, earlier), (_, later) in pairwise(tail))
    time = tail[-1][1].time + max(tail[-1][1].duration, period)
    if seconds - time <= _FRAMES_NOT_WORTH_ADDING * period:
        return
    for position in bounce(len(tail)):
        if time >= seconds:
            return
        index, picture = tail[position]
        yield index, replace(picture, time=time, duration=period)
        time += period
