"""What an engine does. Decoding, tracking, casting, timing and encoding are not its business."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pipelines.faces.boxes import Boxing
from pipelines.faces.occlusion import Occlusion
from pipelines.faces.tracking import Sightings
from pipelines.media.picture import Picture
from pipelines.speech.spoken import Speech


@dataclass(frozen=True, eq=False)
class Take(Sightings):
    """The frames in which one face is dubbed, within one shot and for a minute at most."""

    clear: np.ndarray
    """The ascending positions of those that have nothing near the mouth. Only they may be borrowed from."""
    boxing: Boxing = field(default_factory=Boxing)
    doubts: list[str] = field(default_factory=list)
    """An engine adds any reason why a person should look at its dub of this take."""


class Cue(NamedTuple):
    """A picture to dub, timed as it will be shown, and its position in the take."""

    picture: Picture
    position: int
    occlusion: Occlusion | None = None
    """What lies in front of the face. An engine neither changes it, nor copies it, nor matches its colour."""


Painter = Callable[[Sequence[Cue]], list[Picture]]
LookAhead = Callable[[Sequence[int]], Iterator[Cue]]
"""Gives the source's pictures at some positions of a take, which must ascend."""
Prepare = Callable[[Take, LookAhead], Painter]


class Engine(ABC):
    name: str
    """The engine and its model, as outputs and results record them."""
    lineage: frozenset[str]
    """Its model's. Outputs carry it, so that a scorer can tell whether it is independent."""
    crops_boxes = False
    """Whether it follows a take's `boxing`, and so can do without landmarks."""
    batch_size = 16
    painting_threads = 0
    """Each paints a batch while the next is decoded. On a CPU that would only cost memory."""

    @abstractmethod
    def listen(self, speech: Speech) -> Prepare:
        """Hear a track, and return what gets ready to make a face say it."""
