"""Expert windows a second from one core: our loader, beside one that works as the original Wav2Lip's does.

python benchmarks/loader.py DATASET [--loader-gib G] [--seconds S]

The pool must be smaller than the train split, or nothing would be decoded after the start.
"""

import argparse
import os
import time
import wave
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import psutil

from lipsync_models import audio
from lipsync_models.timing import FPS
from pipelines.dataset.clips import Clip, held_out_clips
from pipelines.dataset.store import Dataset
from pipelines.dataset.stream import Position, WorkerStream
from pipelines.training import presets
from pipelines.training.loader import batches

WINDOW, BASELINE_CLIPS = 5, 64


def ours(dataset: Dataset, preset: str, pool_bytes: int, seconds: float) -> float:
    recipe = presets.expert_recipe(preset, dataset.crop)
    task = recipe.task()
    share = WorkerStream(dataset, columns=task.columns, pool_bytes=pool_bytes)
    loader, first = batches(task, share, Position(0), 0, recipe.batch_size), None
    # The first pool is decoded faster than clips come and go, so it is drawn from before the clock starts.
    for _ in range(150):
        _, first = next(loader)
    rate = per_second(lambda: next(loader), seconds) * recipe.batch_size
    if next(loader)[1] == first:
        raise SystemExit("the train split fits in the pool; give a smaller --loader-gib")
    return rate


def as_files(clips: list[Clip], folder: Path) -> Iterator[Path]:
    for number, clip in enumerate(clips):
        (place := folder / str(number)).mkdir()
        for frame, crop in enumerate(clip.crops):
            cv2.imwrite(str(place / f"{frame}.jpg"), crop)
        with wave.open(str(place / "audio.wav"), "wb") as file:
            file.setparams((1, 2, audio.SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes(clip.pcm.tobytes())
        yield place


def baseline_window(folders: list[Path], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A JPEG for each frame, and the mel of the whole clip, for every sample. Nothing is augmented."""
    folder = folders[rng.integers(len(folders))]
    first = rng.integers(len(os.listdir(folder)) - WINDOW)
    frames = np.stack([cv2.imread(str(folder / f"{first + n}.jpg")) for n in range(WINDOW)])
    with wave.open(str(folder / "audio.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)
    return frames[:, frames.shape[1] // 2 :], audio.mel_windows(
        audio.mel_spectrogram(samples), np.array(first / FPS)
    )


def per_second(work: Callable[[], object], seconds: float) -> float:
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        work()
        calls += 1
    return calls / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--loader-gib", type=float, default=0.5)
    parser.add_argument("--seconds", type=float, default=20)
    args = parser.parse_args()
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, {min(os.sched_getaffinity(0))})
    cv2.setNumThreads(1)
    dataset, rng = Dataset.open(args.dataset), np.random.default_rng(0)
    with TemporaryDirectory() as scratch:
        folders = list(as_files(held_out_clips(dataset, "train", BASELINE_CLIPS, 1000), Path(scratch)))
        baseline = per_second(lambda: baseline_window(folders, rng), args.seconds / 4)
    print(f"JPEGs and a mel for each sample: {baseline:5.0f} windows/s")
    for preset in ("paper", "small"):
        rate = ours(dataset, preset, round(args.loader_gib * 2**30), args.seconds)
        print(f"the loader, for {preset:15}: {rate:5.0f} windows/s, {rate / baseline:.1f} times as many")


if __name__ == "__main__":
    main()
