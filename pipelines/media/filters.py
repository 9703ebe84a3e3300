"""Frame properties that PyAV offers no access to, reached through FFmpeg's filters."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import av
import numpy as np


def filtering(like: av.VideoFrame, name: str, arguments: str) -> Callable[[av.VideoFrame], av.VideoFrame]:
    """One filter, for frames like this one."""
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
    data = _without_profile(frame).side_data.get(name)
    return tuple(np.frombuffer(data, np.int32).tolist()) if data else ()


def side_data_names(frame: av.VideoFrame) -> list[str]:
    kinds: Any = _without_profile(frame).side_data
    return [kind.name for kind in kinds]


def _without_profile(frame: av.VideoFrame) -> av.VideoFrame:
    """PyAV frees the name of a PNG's profile twice, and crashes, if it gets to see it."""
    return filtering(frame, "sidedata", "mode=delete:type=ICC_PROFILE")(frame)


def chroma_siting(frame: av.VideoFrame) -> str:
    """Where a 4:2:0 frame's colour samples lie, as told by how it is scaled. This overwrites the frame."""
    if not frame.format.name.startswith(("yuv420", "yuvj420")):
        return "unspecified"
    frame.make_writable()
    for plane in frame.planes:
        plane.update(np.random.default_rng(0).integers(0, 4, plane.buffer_size, np.uint8).tobytes())
    scaled = frame.to_ndarray(format="yuv444p16le")
    for siting in ("left", "center", "topleft"):
        tagged = filtering(frame, "setparams", f"chroma_location={siting}")(frame)
        if np.array_equal(tagged.to_ndarray(format="yuv444p16le"), scaled):
            return siting
    return "unspecified"
