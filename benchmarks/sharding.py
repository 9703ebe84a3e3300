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

from pipelines.dataset.sources import list_videos
from pipelines.dataset.store import Dataset
from pipelines.faces.model_files import load_face_models
from pipelines.faces.networks import FaceNetworks, Region
from pipelines.faces.tracking import track_faces
from pipelines.media.video import Video

MESH_CALLS, ORIGINALS, VIDEOS_PER_SPEAKER = 500, 100, 25

PLAN = """
import sys
from pipelines.dataset.sharding import Request, Sharding
print(len(Sharding(Request(*sys.argv[1:])).todo), "videos to do")
"""
# The index and the ledger of a finished run, for shards that are empty files.
PRETEND = """
import sys
from lipsync_models.crops import CropSpec
from pipelines import storage
from pipelines.dataset.ledger import Entry, Footage, Labels, Rows, tables_of
from pipelines.dataset.sources import find_sources, speaker_of
from pipelines.dataset.store import Dataset, Shard
dataset, ledger = Dataset(sys.argv[2], CropSpec()), {}
shards = [Shard(f"train-{number:016x}.parquet", "train", 400, 50_000) for number in range(400)]
for number, source in enumerate(find_sources(sys.argv[1], sys.argv[3])[0]):
    rows = (Rows(shards[number % 400].name, number // 400, 1),)
    footage = Footage(f"{number:064x}", "default", rows, 125, (), 0, 0.5)
    labels = Labels(source.name, speaker_of(source.name), source.split, f"{number} WORDS " * 10)
    ledger[source.location] = Entry(source.location, source.stamp, labels, footage)
for shard in shards:
    storage.write_bytes(dataset.path("shelved", shard.name), b"")
dataset.succeeded_by(shards, tables_of(ledger, []))
"""


def measured(label: str, *arguments: object) -> float:
    """Prints the seconds, and the peak memory of the driver and of all processes together."""
    started, driver, everything = time.perf_counter(), 0, 0
    command = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while True:
        with suppress(psutil.Error, IndexError):
            peak = Path(f"/proc/{command.pid}/status").read_text().split("VmHWM:")[1].split()[0]
            driver = int(peak) * 1024
            everything = max(everything, sum(p.memory_info().rss for p in [command, *command.children(True)]))
        with suppress(psutil.TimeoutExpired):
            if command.wait(0.25):
                raise SystemExit(f"{label}: the command failed")
            break
    seconds = time.perf_counter() - started
    print(
        f"{label:36} {seconds:7.1f} s, driver {driver / 1e6:5.0f} MB, all {everything / 1e6:5.0f} MB",
        flush=True,
    )
    return seconds


def frames_in(dataset: Path) -> int:
    return sum(shard.frames for shard in Dataset.open(str(dataset)).shards)


def mesh_rate(video: Path) -> float:
    networks = FaceNetworks(load_face_models())
    pictures = list(islice(Video.open(video).frames(), 25))
    region = Region.around(track_faces(pictures, networks).tracks[0].landmarks[0])
    started = time.perf_counter()
    for picture in islice(cycle(pictures), MESH_CALLS):
        networks.landmarks(picture, region)
    return MESH_CALLS / (time.perf_counter() - started)


def rate(args: argparse.Namespace, scratch: Path) -> None:
    floor = 2 * mesh_rate(Path(args.videos, list_videos(args.videos)[0]))
    dataset, splits = Path(args.keep or scratch / "two"), ["--splits", args.splits] if args.splits else []
    seconds, alone = (
        measured(f"{workers} workers", "-m", "jobs.shard", args.videos, folder, *splits, "--workers", workers)
        for workers, folder in ((2, dataset), (1, scratch / "one"))
    )
    frames, size = frames_in(dataset), sum(path.stat().st_size for path in dataset.glob("clips/*"))
    print(f"{frames} frames, of {size / frames:.0f} bytes each")
    print(f"two workers: {frames / seconds:.0f} frames/s, {alone / seconds:.2f} times one worker's rate")
    print(f"mesh alone:  {floor:.0f} frames/s; sharding takes {floor * seconds / frames:.2f} times as long")


def short_clips(videos: str, scratch: Path) -> list[bytes]:
    """Like LRS2's shortest: 160 px round the middle of the picture, and 16 frames from the second second."""
    clips = []
    for name in list_videos(videos)[:ORIGINALS]:
        cut = [
            "-ss",
            "1.2",
            "-t",
            "0.64",
            "-vf",
            "crop=ih*0.8:ih*0.8,scale=160:160",
            "-y",
            scratch / "clip.mp4",
        ]
        subprocess.run(["ffmpeg", "-v", "error", "-i", Path(videos, name), *cut], check=True)
        clips.append((scratch / "clip.mp4").read_bytes())
    return clips


def scale(args: argparse.Namespace, scratch: Path) -> None:
    originals = short_clips(args.videos, scratch)
    for workers, count in [(1, args.clips[0]), *((2, count) for count in args.clips)]:
        videos, dataset = scratch / f"videos-{count}", scratch / f"dataset-{workers}-{count}"
        for number, content in zip(range(count), cycle(originals)):
            (folder := videos / str(number // VIDEOS_PER_SPEAKER)).mkdir(parents=True, exist_ok=True)
            # A box that players skip makes each file another video.
            (folder / f"{number}.mp4").write_bytes(content + b"\0\0\0\x10free" + number.to_bytes(8))
        seconds = measured(
            f"{count} clips, {workers} workers", "-m", "jobs.shard", videos, dataset, "--workers", workers
        )
        print(f"  {count / seconds:.2f} clips/s, {frames_in(dataset)} frames kept", flush=True)


def planning(args: argparse.Namespace, scratch: Path) -> None:
    names = [f"{5 * 10**18 + n // VIDEOS_PER_SPEAKER}/{n % VIDEOS_PER_SPEAKER:05}" for n in range(args.files)]
    for name in names:
        (path := scratch / "lrs2/main" / name).parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".mp4").touch()
        path.with_suffix(".txt").touch()
    (scratch / "train.txt").write_text("\n".join(names))
    videos, dataset = scratch / "lrs2", scratch / "dataset"
    measured("planning a first run", "-c", PLAN, videos, dataset, scratch)
    subprocess.run([sys.executable, "-c", PRETEND, videos, dataset, scratch], check=True)
    measured("a whole run with nothing to do", "-m", "jobs.shard", videos, dataset, "--splits", scratch)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=(benchmarks := {f.__name__: f for f in (rate, scale, planning)}))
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
