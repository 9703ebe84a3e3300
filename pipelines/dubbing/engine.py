"""What an engine does. Decoding, tracking, timing and encoding are not its business."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from pipelines.faces.tracking import Track
from pipelines.media.picture import Picture


class Cue(NamedTuple):
    """A picture to dub, timed as it will be shown, and the place of its face in the track."""

    picture: Picture
    position: int


Painter = Callable[[Sequence[Cue]], list[Picture]]
LookAhead = Callable[[Sequence[int]], Iterator[Picture]]
"""Gives the pictures at some positions of a track, which must ascend."""


class Engine(Protocol):
    @property
    def name(self) -> str:
        """The engine and its model, as outputs and results record them."""

    def listen(self, speech: np.ndarray) -> np.ndarray:
        """Whatever the engine needs to know of a mono 16 kHz track."""

    def painter(self, track: Track, heard: np.ndarray, look_ahead: LookAhead) -> Painter:
        """Get ready to dub one face."""
