"""What sharding costs, as whole commands.

python benchmarks/sharding.py rate VIDEOS [--splits FOLDER] [--keep DATASET]    two workers, one, the mesh
python benchmarks/sharding.py scale VIDEOS [--clips 1000 10000]    one worker, two, and more clips
python benchmarks/sharding.py planning [--files 150000]    a first run's plan, and a run with nothing to do
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from lipsync_models.crops import CropSpec
from pipelines import storage
from pipelines.dataset.source_index import (
    ExtractedVideo,
    RowRange,
    SourceEntry,
    VideoLabels,
    serialise_tables,
)
from pipelines.dataset.sources import find_sources, list_videos, speaker_of
from pipelines.dataset.store import SHELVED_FOLDER, Dataset, Shard
from pipelines.faces.model_files import load_face_models
from pipelines.faces.networks import FaceNetworks, Region
from pipelines.faces.tracking import track_faces
from pipelines.media.video import Video

MESH_CALLS = 500
MAX_ORIGINALS = 100
VIDEOS_PER_SPEAKER = 25

PLAN_ONLY_SCRIPT = """
import sys
from pipelines.dataset.build.sharding import ShardingConfig, ShardingRun
print(len(ShardingRun(ShardingConfig(*sys.argv[1:])).todo), "videos to do")
"""


def time_python(label: str, *arguments: object) -> float:
    """Run Python and return its seconds. Print them, with the peak memory of the driver and of everything."""
    started = time.perf_counter()
    driver_bytes = total_bytes = 0
    command = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while True:
        with suppress(psutil.Error, IndexError):
            peak = Path(f"/proc/{command.pid}/status").read_text().split("VmHWM:")[1].split()[0]
            driver_bytes = int(peak) * 1024
            total_bytes = max(
                total_bytes, sum(p.memory_info().rss for p in [command, *command.children(True)])
            )
        with suppress(psutil.TimeoutExpired):
            if command.wait(0.25):
                raise SystemExit(f"{label}: the command failed")
            break
    seconds = time.perf_counter() - started
    print(
        f"{label:36} {seconds:7.1f} s, driver {driver_bytes / 1e6:5.0f} MB, all {total_bytes / 1e6:5.0f} MB",
        flush=True,
    )
    return seconds


def count_frames(dataset: Path) -> int:
    """Return the number of frames in all splits of a dataset."""
    return sum(shard.frames for shard in Dataset.open(str(dataset)).shards)


def mesh_rate(video: Path) -> float:
    """Return the frames per second of the face mesh alone, which bounds the speed of sharding."""
    networks = FaceNetworks(load_face_models())
    frames = list(islice(Video.open(video).frames(), 25))
    region = Region.around(track_faces(frames, networks).tracks[0].landmarks[0])
    started = time.perf_counter()
    for frame in islice(cycle(frames), MESH_CALLS):
        networks.landmarks(frame, region)
    return MESH_CALLS / (time.perf_counter() - started)


def rate(args: argparse.Namespace, scratch: Path) -> None:
    """Compare sharding on two workers with one worker, and with the face mesh alone."""
    mesh_fps = 2 * mesh_rate(Path(args.videos, list_videos(args.videos)[0]))
    dataset = Path(args.keep or scratch / "two")
    splits = ["--splits", args.splits] if args.splits else []
    seconds, one_worker_seconds = (
        time_python(
            f"{workers} workers", "-m", "jobs.shard", args.videos, folder, *splits, "--workers", workers
        )
        for workers, folder in ((2, dataset), (1, scratch / "one"))
    )
    frames = count_frames(dataset)
    size = sum(path.stat().st_size for path in dataset.glob("clips/*"))
    print(f"{frames} frames, of {size / frames:.0f} bytes each")
    speedup = one_worker_seconds / seconds
    print(f"two workers: {frames / seconds:.0f} frames/s, {speedup:.2f} times one worker's rate")
    slowdown = mesh_fps * seconds / frames
    print(f"mesh alone:  {mesh_fps:.0f} frames/s; sharding takes {slowdown:.2f} times as long")


def short_clips(videos: str, scratch: Path) -> list[bytes]:
    """Return MP4s like LRS2's shortest: 160 px round the middle of the frame, and 16 frames from 1.2 s on."""
    clips = []
    for name in list_videos(videos)[:MAX_ORIGINALS]:
        cut = ["-ss", "1.2", "-t", "0.64", "-vf", "crop=ih*0.8:ih*0.8,scale=160:160"]
        subprocess.run(
            ["ffmpeg", "-v", "error", "-i", Path(videos, name), *cut, "-y", scratch / "clip.mp4"], check=True
        )
        clips.append((scratch / "clip.mp4").read_bytes())
    return clips


def scale(args: argparse.Namespace, scratch: Path) -> None:
    """Shard more and more short clips, to see how time and memory grow."""
    originals = short_clips(args.videos, scratch)
    for workers, count in [(1, args.clips[0]), *((2, count) for count in args.clips)]:
        videos, dataset = scratch / f"videos-{count}", scratch / f"dataset-{workers}-{count}"
        for number, content in zip(range(count), cycle(originals)):
            folder = videos / str(number // VIDEOS_PER_SPEAKER)
            folder.mkdir(parents=True, exist_ok=True)
            # A box that players skip makes each file another video.
            (folder / f"{number}.mp4").write_bytes(content + b"\0\0\0\x10free" + number.to_bytes(8))
        seconds = time_python(
            f"{count} clips, {workers} workers", "-m", "jobs.shard", videos, dataset, "--workers", workers
        )
        print(f"  {count / seconds:.2f} clips/s, {count_frames(dataset)} frames kept", flush=True)


def fake_finished_run(videos: Path, location: Path, lists: Path) -> None:
    """Publish a dataset whose source index has all the videos, and whose shards are empty files."""
    dataset = Dataset(str(location), CropSpec())
    shards = [Shard(f"train-{number:016x}.parquet", "train", 400, 50_000) for number in range(400)]
    index = {}
    for number, source in enumerate(find_sources(str(videos), str(lists))[0]):
        rows = (RowRange(shards[number % 400].name, number // 400, 1),)
        footage = ExtractedVideo(f"{number:064x}", "default", rows, 125, (), 0, 0.5)
        labels = VideoLabels(source.name, speaker_of(source.name), "train", f"{number} WORDS " * 10)
        index[source.location] = SourceEntry(source.location, source.stamp, labels, footage)
    for shard in shards:
        storage.write_bytes(dataset.path(SHELVED_FOLDER, shard.name), b"")
    dataset.publish_next_version(shards, serialise_tables(index, []))


def planning(args: argparse.Namespace, scratch: Path) -> None:
    """Time the planning of a first run, and a whole run with nothing to do, on a folder the size of LRS2."""
    names = [f"{5 * 10**18 + n // VIDEOS_PER_SPEAKER}/{n % VIDEOS_PER_SPEAKER:05}" for n in range(args.files)]
    for name in names:
        path = scratch / "lrs2/main" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".mp4").touch()
        path.with_suffix(".txt").touch()
    (scratch / "train.txt").write_text("\n".join(names))
    videos, dataset = scratch / "lrs2", scratch / "dataset"
    time_python("planning a first run", "-c", PLAN_ONLY_SCRIPT, videos, dataset, scratch)
    fake_finished_run(videos, dataset, scratch)
    time_python("a whole run with nothing to do", "-m", "jobs.shard", videos, dataset, "--splits", scratch)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    benchmarks = {"rate": rate, "scale": scale, "planning": planning}
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("videos", nargs="?")
    parser.add_argument("--splits")
    parser.add_argument("--keep", metavar="DATASET", help="a new folder in which to keep the dataset")
    parser.add_argument("--clips", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--files", type=int, default=150_000)
    args = parser.parse_args()
    with TemporaryDirectory() as scratch:
        benchmarks[args.benchmark](args, Path(scratch))


if __name__ == "__main__":
    main()
