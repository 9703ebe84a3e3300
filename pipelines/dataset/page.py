"""A page on which to see whether a dataset is fit to train on."""

import base64
from collections import defaultdict
from functools import partial
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from lipsync_models import audio
from lipsync_models.timing import FPS
from pipelines import storage
from pipelines.dataset.clips import Clip, spread_rows
from pipelines.dataset.schema import SPLITS, Reject
from pipelines.dataset.store import Dataset
from pipelines.storage import guard
from pipelines.utils import pages
from pipelines.utils.progress import format_time

_CLIPS = {"train": 24, "val": 6, "test": 6}
_CROPS, _SIDE, _MEL_HEIGHT = 10, 96, 96
_EXAMPLES_OF_A_REASON = 20
_WIDEST_OPENING = 0.45  # in head sizes


def write_page(dataset: Dataset, figures: dict[str, Any], location: str) -> None:
    guard.check_output_file(location, partial(guard.is_our_page, "dataset"), "--page")
    examples: dict[str, list[Reject]] = defaultdict(list)
    for reject in dataset.rejects():
        if len(examples[reject.reason]) < _EXAMPLES_OF_A_REASON:
            examples[reject.reason].append(reject)
    samples = {
        split: [_sample(row, dataset) for row in spread_rows(dataset, split, _CLIPS[split])]
        for split in SPLITS
    }
    storage.write_bytes(
        location,
        pages.render("dataset/page.html", "dataset", **figures, examples=examples, samples=samples, fps=FPS),
    )


def _sample(row: pa.Table, dataset: Dataset) -> dict[str, Any]:
    (facts,) = row.select(["source", "speaker", "transcript", "first_frame", "frames"]).to_pylist()
    times = (
        format_time(frame / FPS) for frame in (facts["first_frame"], facts["first_frame"] + facts["frames"])
    )
    _, jpeg = cv2.imencode(".jpg", _picture(Clip(row, dataset.crop.size)), [cv2.IMWRITE_JPEG_QUALITY, 88])
    return {**facts, "span": " to ".join(times), "jpeg": base64.b64encode(jpeg.tobytes()).decode()}


def _picture(clip: Clip) -> np.ndarray:
    """Crops above the mel, on one axis of time, with the mouth's opening drawn over the mel. In BGR."""
    width = _CROPS * _SIDE
    frames = ((np.arange(_CROPS) + 0.5) / _CROPS * len(clip)).astype(int)
    crops = [
        cv2.resize(crop[..., ::-1], (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        for crop in clip.crops[frames]
    ]
    levels = np.interp(clip.mel.T[::-1], (audio.SILENCE, audio.LOUDEST), (0, 255)).astype(np.uint8)
    mel = cv2.applyColorMap(cv2.resize(levels, (width, _MEL_HEIGHT)), cv2.COLORMAP_MAGMA)
    curve = np.c_[
        np.arange(len(clip)) / len(clip) * width, (_MEL_HEIGHT - 3) * (1 - clip.opening / _WIDEST_OPENING)
    ]
    cv2.polylines(mel, [curve.round().astype(np.int32)], False, (255, 255, 160), 2, cv2.LINE_AA)
    return np.vstack([np.hstack(crops), mel])
