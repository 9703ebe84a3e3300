"""What an engine does. Decoding, tracking, casting, timing and encoding are not its business."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pipelines.faces.boxes import BoxOptions
from pipelines.faces.occlusion import Occlusion
from pipelines.faces.tracking import LandmarkSequence
from pipelines.media.frame import Frame
from pipelines.speech.track import SpeechTrack


@dataclass(frozen=True, eq=False)
class Take(LandmarkSequence):
    """The frames in which one face is dubbed, within one shot and for a minute at most."""

    clear: np.ndarray
    """The ascending positions of those that have nothing near the mouth. Only they may be borrowed from."""
    box_options: BoxOptions = field(default_factory=BoxOptions)
    doubts: list[str] = field(default_factory=list)
    """An engine adds any reason why a person should look at its dub of this take."""


class TakeFrame(NamedTuple):
    """A picture to dub, timed as it will be shown, and its position in the take."""

    frame: Frame
    position: int
    occlusion: Occlusion | None = None
    """What lies in front of the face. An engine neither changes it, nor copies it, nor matches its colour."""


Renderer = Callable[[Sequence[TakeFrame]], list[Frame]]
LookAhead = Callable[[Sequence[int]], Iterator[TakeFrame]]
"""Gives the source's pictures at some positions of a take, which must ascend."""
RendererFactory = Callable[[Take, LookAhead], Renderer]


class Engine(ABC):
    name: str
    """The engine and its model, as outputs and results record them."""
    lineage: frozenset[str]
    """Its model's. Outputs carry it, so that a scorer can tell whether it is independent."""
    crops_boxes = False
    """Whether it follows a take's `box_options`, and so can do without landmarks."""
    batch_size = 16
    render_threads = 0
    """Each paints a batch while the next is decoded. On a CPU that would only cost memory."""

    @abstractmethod
    def prepare_audio(self, speech: SpeechTrack) -> RendererFactory:
        """Hear a track, and return what gets ready to make a face say it."""
