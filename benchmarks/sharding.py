"""Sharding's rate beside its floor, which is the face mesh alone on every frame and every core.

python benchmarks/sharding.py VIDEOS [--splits FOLDER]
"""

import argparse
import os
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from pipelines.dataset.sources import list_videos
from pipelines.dataset.store import Dataset
from pipelines.faces.model_files import load_face_models
from pipelines.faces.networks import FaceNetworks, Region
from pipelines.faces.tracking import track_faces
from pipelines.media.video import Video

MESH_CALLS = 500


def mesh_rate(video: Path) -> float:
    networks = FaceNetworks(load_face_models())
    pictures = list(islice(Video.open(video).pictures(), 25))
    region = Region.around(track_faces(pictures, networks).tracks[0].landmarks[0])
    started = time.perf_counter()
    for picture in islice(cycle(pictures), MESH_CALLS):
        networks.landmarks(picture, region)
    return MESH_CALLS / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos")
    parser.add_argument("--splits")
    parser.add_argument("--keep", metavar="DATASET", help="a new folder in which to keep the dataset")
    args = parser.parse_args()
    floor = mesh_rate(Path(args.videos, list_videos(args.videos)[0])) * (os.cpu_count() or 1)
    with TemporaryDirectory() as scratch:
        location = args.keep or scratch
        splits = ["--splits", args.splits] if args.splits else []
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "jobs.shard", args.videos, location, *splits], check=True)
        seconds = time.perf_counter() - started
        frames = sum(shard.frames for shard in Dataset.open(location).shards)
        size = sum(path.stat().st_size for path in Path(location).rglob("*.parquet"))
    print(f"whole command: {frames / seconds:.0f} frames/s, {size / frames:.0f} bytes a frame")
    print(f"mesh alone:    {floor:.0f} frames/s; sharding takes {floor * seconds / frames:.2f} times as long")


if __name__ == "__main__":
    main()
