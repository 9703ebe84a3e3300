"""Stretches of footage, cutting them up, and keeping account of what is cut out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lipsync_models.timing import FPS
from pipelines.dataset.curation.config import Drop
from pipelines.media.timing import smooth_rows
from pipelines.utils.progress import format_time, heartbeat
from pipelines.utils.spans import true_runs

LONGEST_CLIP = 160  # LRS2's sentences stay whole
_SHORTEST_PIECE = 2 * FPS
_PAUSE_FRAMES = 3


@dataclass(frozen=True, eq=False)
class Segment:
    """One face in consecutive frames of one shot."""

    track: int
    frames: range
    measures: dict[str, np.ndarray]
    """A few numbers for each frame, by name."""

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, span: slice) -> "Segment":
        return Segment(self.track, self.frames[span], {name: v[span] for name, v in self.measures.items()})

    @property
    def times(self) -> np.ndarray:
        return np.array(self.frames) / FPS


Fault = Callable[[Segment], np.ndarray | bool]
"""Says which frames of a stretch must go, or whether all must."""


class DropLog:
    """What a video loses. A frame that is cut out is not seen again, and so has one reason."""

    def __init__(self) -> None:
        self._frames: Counter[str] = Counter()
        self._details: dict[str, str] = {}

    def note(self, reason: str, detail: str, frames: int = 0) -> None:
        self._frames[reason] += frames
        self._details.setdefault(reason, detail)

    def cut_out(
        self, stretches: Iterable[Segment], reason: str, fault: Fault, measure: str | None = None
    ) -> list[Segment]:
        """What is left. The first loss is described, with its usual value of the `measure`."""
        left = []
        for stretch in stretches:
            heartbeat()
            bad = np.broadcast_to(fault(stretch), len(stretch))
            for lost in (stretch[span] for span in true_runs(bad)):
                value = f", {measure} {np.median(lost.measures[measure]):.3g}" if measure else ""
                self.note(reason, f"first at {format_time(lost.frames.start / FPS)}{value}", len(lost))
            left += [stretch[span] for span in true_runs(~bad)]
        return left

    def drops(self) -> tuple[Drop, ...]:
        return tuple(Drop(reason, detail, self._frames[reason]) for reason, detail in self._details.items())


def cut_at_pauses(stretch: Segment, loudness: np.ndarray) -> Iterator[Segment]:
    """Pieces of a few seconds that together are the whole, each cut made where the speech is faintest."""
    edges, loudness = [0], smooth_rows(loudness, _PAUSE_FRAMES)
    while len(stretch) - edges[-1] > LONGEST_CLIP:
        earliest = edges[-1] + _SHORTEST_PIECE
        latest = min(edges[-1] + LONGEST_CLIP, len(stretch) - _SHORTEST_PIECE)
        edges.append(latest - int(loudness[earliest : latest + 1][::-1].argmin()))
    return (stretch[start:stop] for start, stop in pairwise([*edges, len(stretch)]))
