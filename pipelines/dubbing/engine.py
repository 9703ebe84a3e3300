"""The interface of an engine: the part of a dub that makes one face say the new speech.

Decoding, tracking, speaker selection, timing and encoding happen outside, once for all engines. An engine is
called at three levels, and each level returns the function for the next:

    once per dub      make_renderer = engine.prepare_audio(speech)
    once per take     render = make_renderer(take, look_ahead)
    once per batch    new_frames = render(take_frames)

This is a complete engine, which changes nothing:

    class CopyEngine(Engine):
        def __init__(self, model):
            self.name = f"copy {model.name}"
            self.lineage = model.lineage

        def prepare_audio(self, speech):
            def make_renderer(take, look_ahead):
                def render(batch):
                    return [take_frame.frame for take_frame in batch]

                return render

            return make_renderer

A real renderer looks up the speech at `take_frame.frame.time` and the face at
`take.landmarks[take_frame.position]`. If its network redraws a square crop, `crops.FaceCrops` cuts the crop
out and pastes it back, as in `wav2lip`. To make `--model` select an engine, add it to `engines.ENGINES`.
"""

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
    """The source frames in which one face is dubbed, within one shot and for a minute at most.

    A position is an index into `times` and `landmarks`. Interlaced video has a position for each field.
    """

    clear_positions: np.ndarray
    """The ascending positions at which the mouth is clearest. An engine copies pixels only from these."""
    box_options: BoxOptions = field(default_factory=BoxOptions)
    review_reasons: list[str] = field(default_factory=list)
    """An engine appends any reason why a person should check its dub of this take. The report lists them."""


class TakeFrame(NamedTuple):
    """One frame of a take."""

    frame: Frame
    """The source image. In a batch to render, its `time` is on the output's clock, which is the speech's."""
    position: int
    occlusion: Occlusion | None = None
    """What lies in front of the face. An engine must not change it, copy it or match its colour."""


Renderer = Callable[[Sequence[TakeFrame]], list[Frame]]
"""Returns a dubbed frame for each frame of a batch, and leaves its inputs unchanged.

Times always ascend. Positions may repeat or run backwards, when the video is extended to fit longer audio.
"""
LookAhead = Callable[[Sequence[int]], Iterator[TakeFrame]]
"""Decodes the frames at some ascending positions of a take, such as reference frames, before rendering."""
RendererFactory = Callable[[Take, LookAhead], Renderer]
"""Builds the renderer for one take."""


class Engine(ABC):
    """Makes faces say speech, with one model. One instance serves many dubs, one after another."""

    name: str
    """The engine and its model, as outputs and reports record them."""
    lineage: frozenset[str]
    """The model's lineage. Outputs carry it, so that a scorer can tell whether it is independent."""
    crops_by_box = False
    """Whether the engine follows `Take.box_options`. With a fixed box, its takes then have no landmarks."""
    batch_size = 16
    """The most frames in a batch, unless the user chooses. Very large frames come in smaller batches."""
    render_threads = 0
    """How many threads render batches while the next are decoded. On a CPU they would only cost memory.

    With more than one, a renderer is called concurrently, and so must keep no state between batches.
    """

    @abstractmethod
    def prepare_audio(self, speech: SpeechTrack) -> RendererFactory:
        """Do the work that depends only on the speech, and return the function that builds its renderers.

        This runs while the faces are being tracked on another thread.
        """
