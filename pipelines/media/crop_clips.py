"""Face crops as small H.264 videos in memory, which is how a dataset stores them."""

import io
from itertools import islice

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from lipsync_models.timing import FPS
from pipelines.media import REPEATABLE_X264

_H264_OPTIONS = {"crf": "10", "preset": "veryfast", "x264-params": REPEATABLE_X264}


def encode_crops(crops: np.ndarray) -> bytes:
    """Return an MP4 of (frames, size, size, 3) uint8 RGB crops, with chroma at full resolution."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", FPS, options=_H264_OPTIONS)
        stream.height, stream.width = crops.shape[1:3]
        stream.pix_fmt = "yuv444p"
        stream.thread_count = 1  # x264's output depends on its number of threads
        for crop in crops:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(crop, format="rgb24")))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def decode_crops(clip: bytes, max_frames: int | None = None) -> np.ndarray:
    """Return the (frames, size, size, 3) uint8 RGB crops in an MP4 that `encode_crops` made."""
    converter = VideoReformatter()  # one for all frames: setting it up costs more than converting
    with av.open(io.BytesIO(clip), "r", format="mp4") as container:
        container.streams.video[0].thread_count = 1
        frames = islice(container.decode(video=0), max_frames)
        return np.stack(
            [converter.reformat(frame, format="rgb24", threads=1).to_ndarray() for frame in frames]
        )
