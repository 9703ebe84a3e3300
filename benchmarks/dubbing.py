"""Whole-process dubbing beside its floor: decoding the file, and encoding it with x264 veryfast at CRF 18.

python benchmarks/dubbing.py VIDEO [--seconds 60] [--model REF]

The video, with its sound, is looped or cut to the length, and then dubbed with that sound.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

FFMPEG = ["ffmpeg", "-nostdin", "-loglevel", "error", "-y"]
X264 = ["-c:v", "libx264", "-preset", "veryfast", "-crf", "18"]


def measured(command: list[str]) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MB."""
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video")
    parser.add_argument("--seconds", default="60")
    parser.add_argument("--model")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with TemporaryDirectory() as scratch:
        source, out = (str(Path(scratch, name)) for name in ("source.mp4", "out.mp4"))
        measured([*FFMPEG, "-stream_loop", "-1", "-i", args.video, "-t", args.seconds, *X264, source])
        floor = [*FFMPEG, "-i", source, "-an", *X264, out]
        dub = [sys.executable, "-m", "jobs.dub", "--face", source, "--audio", source, "--outfile", out]
        dub += ["--model", args.model] if args.model else []
        runs = [(measured(floor)[0], *measured(dub)) for _ in range(args.repeats)]
    floor_seconds, seconds, megabytes = map(median, zip(*runs, strict=True))
    print(f"floor: {floor_seconds:.1f} s")
    print(
        f"dub:   {seconds:.1f} s, {seconds / floor_seconds:.2f} times the floor, {megabytes:.0f} MB at most"
    )


if __name__ == "__main__":
    main()
