"""Make a dataset with an open vocabulary, and no video, to try `train voice` on.

A Piper voice reads random words for train and val, and plain sentences for test.

python benchmarks/read_aloud.py DATASET [--minutes M]
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa

from lipsync_models import audio
from lipsync_models.crops import CropSpec
from lipsync_models.timing import FPS
from pipelines.api import load_voice
from pipelines.dataset import schema
from pipelines.dataset.source_index import (
    ExtractedVideo,
    RowRange,
    SourceEntry,
    VideoLabels,
    serialise_tables,
)
from pipelines.dataset.store import SHELVED_FOLDER, Dataset, Shard
from pipelines.dataset.tables import ClipWriter
from pipelines.training.models.lips.synthetic_speech import random_sentence

SENTENCES = (
    "The weather was cold this morning.",
    "Please open the door and come in.",
    "We will meet again next week to discuss the plan.",
    "Thank you all for coming today.",
    "Our team has worked very hard this year.",
    "The children played in the park until dark.",
    "I would like a cup of coffee with milk.",
    "This course explains how computers store numbers.",
    "She bought three books at the market.",
    "It is important to read the instructions first.",
    "The train leaves the station at seven.",
    "People around the world need clean water.",
    "Nobody knew the answer to his question.",
    "They built a small house near the river.",
    "Good morning and welcome to the program.",
    "You can change these settings at any time.",
    "The price of food has gone up again.",
    "My brother works in a large hospital.",
    "Let us look at another example.",
    "The government announced a new policy on energy.",
)


def synthesise_row(voice, labels):
    """Return a dataset row in which the voice says the labels' transcript."""
    samples = audio.resample(voice.say(labels.transcript), audio.SAMPLE_RATE / voice.sample_rate)
    samples = np.pad(samples, (0, -len(samples) % audio.SAMPLES_PER_FRAME))
    frames = len(samples) // audio.SAMPLES_PER_FRAME
    return {
        **{name: getattr(labels, name) for name in ("source", "speaker", "split", "transcript")},
        "id": labels.source,
        "first_frame": 0,
        "frames": frames,
        "source_frames": frames,
        "crops": b"",
        "mel": [],
        "landmarks": [],
        "transforms": [],
        "audio": (samples * 24_000).astype(np.int16),
    }


def main():
    """Write one shard for each split, and publish them as a dataset."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--minutes", type=float, default=60)
    args = parser.parse_args()
    voice = load_voice("en_US-john-medium")
    rng = np.random.default_rng(0)
    shards, source_index = [], {}
    (args.dataset / SHELVED_FOLDER).mkdir(parents=True)
    random_sentences = iter(lambda: random_sentence(rng), None)
    for split, texts, minutes in (
        ("train", random_sentences, args.minutes),
        ("val", random_sentences, 1),
        ("test", SENTENCES, 10),
    ):
        name = f"{split}-{0:016}.parquet"
        writer = ClipWriter(args.dataset / SHELVED_FOLDER / name)
        for number, text in enumerate(texts):
            source = f"{split}-{number}"
            labels = VideoLabels(source, "piper", split, text)
            row = synthesise_row(voice, labels)
            writer.add(pa.Table.from_pylist([row], schema.CLIP_SCHEMA))
            footage = ExtractedVideo(source, "read", (RowRange(name, number, 1),), row["frames"])
            source_index[source] = SourceEntry(source, "", labels, footage)
            if writer.frames >= minutes * 60 * FPS:
                break
        writer.finish()
        shards.append(Shard(name, split, writer.clips, writer.frames))
    Dataset(str(args.dataset), CropSpec()).publish_next_version(shards, serialise_tables(source_index, []))


if __name__ == "__main__":
    main()
