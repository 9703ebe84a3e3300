"""Reading and setting the properties of a frame that PyAV does not expose, by way of FFmpeg's filters."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import av
import numpy as np


def make_filter(like: av.VideoFrame, name: str, arguments: str) -> Callable[[av.VideoFrame], av.VideoFrame]:
    """Return a function that applies one FFmpeg filter to frames of the same size and format as `like`."""
    graph = av.filter.Graph()
    source = graph.add_buffer(
        None, like.width, like.height, like.format, time_base=like.time_base or Fraction(1)
    )
    graph.link_nodes(source, graph.add(name, arguments), graph.add("buffersink")).configure()

    def apply(frame: av.VideoFrame) -> av.VideoFrame:
        graph.vpush(frame)
        return graph.vpull()

    return apply


def side_data(frame: av.VideoFrame, name: str) -> tuple[int, ...]:
    """Return one kind of a frame's side data as 32-bit integers, or `()` if the frame lacks it."""
    data = _safe_side_data(frame).get(name)
    return tuple(np.frombuffer(data, np.int32).tolist()) if data else ()


def side_data_names(frame: av.VideoFrame) -> list[str]:
    """Return FFmpeg's names for the kinds of side data that a frame has, apart from an ICC profile."""
    return [kind.name for kind in _safe_side_data(frame)]


def _safe_side_data(frame: av.VideoFrame) -> Any:
    # If PyAV gets to see the ICC profile of a PNG, it frees the profile's name twice and crashes.
    return make_filter(frame, "sidedata", "mode=delete:type=ICC_PROFILE")(frame).side_data


def detect_chroma_siting(frame: av.VideoFrame) -> str:
    """Return where a 4:2:0 frame's chroma samples lie, such as `left`. This overwrites the frame's pixels.

    The tag cannot be read, but it affects scaling. So the frame is filled with noise and scaled up, and the
    result is compared with what each possible tag gives.
    """
    if not frame.format.name.startswith(("yuv420", "yuvj420")):
        return "unspecified"
    frame.make_writable()
    for plane in frame.planes:
        plane.update(np.random.default_rng(0).integers(0, 4, plane.buffer_size, np.uint8).tobytes())
    scaled = frame.to_ndarray(format="yuv444p16le")
    for siting in ("left", "center", "topleft"):
        tagged = make_filter(frame, "setparams", f"chroma_location={siting}")(frame)
        if np.array_equal(tagged.to_ndarray(format="yuv444p16le"), scaled):
            return siting
    return "unspecified"
