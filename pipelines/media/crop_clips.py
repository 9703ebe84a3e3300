"""Face crops as small H.264 clips in memory."""

import io

import av
import numpy as np

from lipsync_models.timing import FPS


def encode_crops(crops: np.ndarray) -> bytes:
    """(frames, size, size, 3) RGB as an MP4, with colour at full resolution."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", FPS, options={"crf": "10", "preset": "veryfast"})
        stream.height, stream.width = crops.shape[1:3]
        stream.pix_fmt = "yuv444p"
        stream.thread_count = 1  # x264's output depends on its number of threads
        for crop in crops:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(crop, format="rgb24")))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def decode_crops(clip: bytes) -> np.ndarray:
    import decord  # only training needs it, and it brings an FFmpeg of its own

    reader = decord.VideoReader(io.BytesIO(clip), num_threads=1)
    return reader.get_batch(range(len(reader))).asnumpy()
