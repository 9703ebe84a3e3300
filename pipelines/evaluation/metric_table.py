"""The figures of a benchmark: what each means, and which way is worse."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MESH, PIXELS, LIPS, EXPERT, SYNCNET = "landmarks", "pixels", "lips", "expert", "syncnet"
"""Who measures. A Fréchet distance is measured by the lens of its own key."""


@dataclass(frozen=True)
class Ideal:
    words: str
    shortfall: Callable[[np.ndarray], np.ndarray]


_HIGH, _LOW = Ideal("higher", np.negative), Ideal("lower", np.positive)
_ZERO, _ONE = Ideal("nearer 0", np.abs), Ideal("nearer 1", lambda values: abs(values - 1))
_AT_MOST_ONE = Ideal("1 or less", lambda values: np.maximum(values, 1))


@dataclass(frozen=True)
class Metric:
    key: str
    meaning: str
    measured_by: str
    ideal: Ideal | None = None
    """One that has none only helps to read the others."""
    margin: float = 0.0
    """The most by which a model may be worse and still replace another. For a Fréchet distance, a share."""
    decimals: int = 2

    @property
    def is_frechet(self) -> bool:
        return self.measured_by == self.key


METRICS = (
    Metric("lse_d", "LSE-D: SyncNet's distance at the best offset", SYNCNET, _LOW, 0.2),
    Metric("lse_c", "LSE-C: its median distance less the best", SYNCNET, _HIGH, 0.3),
    Metric("lse_offset_ms", "that offset; positive when the sound is late", SYNCNET, _ZERO, 40, decimals=0),
    Metric("follow", "correlation with the real mouth that said the sound", MESH, _HIGH, 0.03),
    Metric(
        "rounding", "the same for the width, which tells rounded lips from spread ones", MESH, _HIGH, 0.05
    ),
    Metric("lag_ms", "how late the mouth is where it follows best", MESH, _ZERO, 20, decimals=0),
    Metric("leak", "correlation with the original mouth, beyond what the sound explains", MESH, _LOW, 0.1),
    Metric("silence", "movement when dubbed with silence, over the source's", MESH, _LOW, 0.05),
    Metric("range", "movement, over the source's", MESH, _ONE, 0.08),
    Metric("sync", "agreement with the shapes that the lips model expects", LIPS, _HIGH, 0.05),
    Metric("offset_ms", "by how much the lips model finds the sound late", LIPS, decimals=0),
    Metric("expert_sync", "agreement of the expert's two embeddings", EXPERT, _HIGH, 0.05),
    Metric("expert_offset_ms", "by how much the expert finds the sound late", EXPERT, decimals=0),
    Metric("sharpness", "fine detail round the mouth, over the source's", PIXELS, _ONE, 0.03),
    Metric(
        "flicker", "jerk from frame to frame round the mouth, over the source's", PIXELS, _AT_MOST_ONE, 0.05
    ),
    Metric("outside_db", "PSNR against the source outside the face", PIXELS, _HIGH, 1.0, decimals=1),
    Metric("face_found", "share of frames in which the face is still found", MESH, _HIGH, 0.01),
    Metric(
        "fd_dinov2", "Fréchet distance of lower faces on DINOv2 features; not FID", "fd_dinov2", _LOW, 0.15, 1
    ),
    Metric("fid", "Fréchet distance of face crops on Inception features", "fid", _LOW, 0.15, 1),
)
