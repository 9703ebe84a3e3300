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
from pipelines.dataset.stream import StreamPosition, WorkerStream
from pipelines.training.models.expert import ExpertTask, expert_recipe
from pipelines.training.task import load_batches

WINDOW_FRAMES = 5
BASELINE_CLIPS = 64


def loader_rate(dataset: Dataset, preset: str, pool_bytes: int, seconds: float) -> float:
    """Return the windows a second that our loader makes for an expert of this preset."""
    recipe = expert_recipe(preset, dataset.crop)
    task = ExpertTask(recipe)
    stream = WorkerStream(dataset, columns=task.columns, pool_bytes=pool_bytes)
    loader = load_batches(task, stream, StreamPosition(0), 0, recipe.batch_size)
    # The first pool is decoded faster than clips come and go, so it is sampled before the clock starts.
    for _ in range(150):
        _, position = next(loader)
    rate = calls_per_second(lambda: next(loader), seconds) * recipe.batch_size
    if next(loader)[1] == position:
        raise SystemExit("the train split fits in the pool; give a smaller --loader-gib")
    return rate


def write_clip_folders(clips: list[Clip], folder: Path) -> Iterator[Path]:
    """Store each clip as the original Wav2Lip does, in a folder of JPEGs with a WAV, and yield the folder."""
    for number, clip in enumerate(clips):
        clip_folder = folder / str(number)
        clip_folder.mkdir()
        for index, crop in enumerate(clip.crops):
            cv2.imwrite(str(clip_folder / f"{index}.jpg"), crop)
        with wave.open(str(clip_folder / "audio.wav"), "wb") as file:
            file.setparams((1, 2, audio.SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes(clip.pcm.tobytes())
        yield clip_folder


def baseline_window(folders: list[Path], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Make one sample as the original does: read a JPEG for each frame, and compute the whole clip's mel."""
    folder = folders[rng.integers(len(folders))]
    first = rng.integers(len(os.listdir(folder)) - WINDOW_FRAMES)
    frames = np.stack([cv2.imread(str(folder / f"{first + n}.jpg")) for n in range(WINDOW_FRAMES)])
    with wave.open(str(folder / "audio.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)
    return frames[:, frames.shape[1] // 2 :], audio.mel_windows(
        audio.mel_spectrogram(samples), np.array(first / FPS)
    )


def calls_per_second(work: Callable[[], object], seconds: float) -> float:
    """Call a function for so many seconds, and return its rate."""
    calls = 0
    started = time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        work()
        calls += 1
    return calls / elapsed


def main() -> None:
    """Print the rate of the baseline, and ours for two presets, all on one core."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--loader-gib", type=float, default=0.5)
    parser.add_argument("--seconds", type=float, default=20)
    args = parser.parse_args()
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, {min(os.sched_getaffinity(0))})
    cv2.setNumThreads(1)
    dataset = Dataset.open(args.dataset)
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as scratch:
        folders = list(
            write_clip_folders(held_out_clips(dataset, "train", BASELINE_CLIPS, 1000), Path(scratch))
        )
        baseline = calls_per_second(lambda: baseline_window(folders, rng), args.seconds / 4)
    print(f"JPEGs and a mel for each sample: {baseline:5.0f} windows/s")
    for preset in ("paper", "small"):
        rate = loader_rate(dataset, preset, round(args.loader_gib * 2**30), args.seconds)
        print(f"the loader, for {preset:15}: {rate:5.0f} windows/s, {rate / baseline:.1f} times as many")


if __name__ == "__main__":
    main()
