"""Time a whole `lipsync dub` process against its floor: decoding the file, and encoding it with x264.

python benchmarks/dubbing.py VIDEO [--seconds 60] [--fps 30000/1001] [--model REF]

The video, with its audio, is looped or cut to the length, and then dubbed with that audio. Half a second
before the end, a corner of the frame flashes and the audio beeps: the dub must keep the two together.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import av

FFMPEG = ["ffmpeg", "-nostdin", "-loglevel", "error", "-y"]
X264 = ["-c:v", "libx264", "-preset", "veryfast", "-crf", "18"]


def run_measured(command: list[str]) -> tuple[float, float]:
    """Run a command, and return the seconds that it took and its peak resident memory in MB."""
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def write_marked_source(video: str, seconds: float, fps: str | None, path: str) -> None:
    """Loop or cut a video to a length, and add the flash and the beep."""
    is_marked = f"gte(t,{seconds - 0.5})"
    corner = "drawbox=w=32:h=32:t=fill"
    video_filter = f"fps={fps or 'source_fps'},{corner}:c=black,{corner}:c=white:enable='{is_marked}'"
    audio_filter = f"aeval='if({is_marked},0.9*sin(2*PI*1000*t),0.5*val(ch))':c=same"
    looped = ["-stream_loop", "-1", "-i", video, "-t", str(seconds)]
    run_measured(
        [*FFMPEG, *looped, "-vf", video_filter, "-af", f"aresample=async=1,{audio_filter}", *X264, path]
    )


def beep_delay_ms(path: str) -> float:
    """Return how long after the flash the beep starts."""
    with av.open(path) as container:
        flash = next(frame.time for frame in container.decode(video=0) if frame.to_ndarray()[16, 16] > 128)
    with av.open(path) as container:
        frame = next(frame for frame in container.decode(audio=0) if frame.to_ndarray().max() > 0.7)
    return 1000 * (frame.time + (frame.to_ndarray().max(axis=0) > 0.7).argmax() / frame.rate - flash)


def main() -> None:
    """Run the benchmark, and print the medians."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--fps")
    parser.add_argument("--model")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--reuse", action="store_true", help="also time a dub from saved face tracks")
    args = parser.parse_args()
    with TemporaryDirectory() as scratch:
        source, out = (str(Path(scratch, name)) for name in ("source.mp4", "out.mp4"))
        write_marked_source(args.video, args.seconds, args.fps, source)
        floor = [*FFMPEG, "-i", source, "-an", *X264, out]
        dub = [sys.executable, "-m", "jobs.dub", "--face", source, "--audio", source]
        dub += ["--outfile", out, "--overwrite"]
        if args.model:
            dub += ["--model", args.model]
        runs = [(run_measured(floor)[0], *run_measured(dub)) for _ in range(args.repeats)]
        delays = [beep_delay_ms(path) for path in (source, out)]
        sizes = [Path(path).stat().st_size / 1e6 for path in (source, out)]
        if args.reuse:
            dub += ["--tracks", str(Path(scratch, "tracks.npz"))]
            run_measured(dub)  # the first run saves the tracks
            print(f"with saved tracks: {run_measured(dub)[0]:.1f} s")
    floor_seconds, seconds, megabytes = map(median, zip(*runs, strict=True))
    print(f"floor: {floor_seconds:.1f} s")
    print(
        f"dub:   {seconds:.1f} s, {seconds / floor_seconds:.2f} times the floor, {megabytes:.0f} MB at most"
    )
    print("beep after flash: {:.0f} ms in the source, {:.0f} ms in the dub".format(*delays))
    print("files: {:.0f} MB of source, {:.0f} MB of dub".format(*sizes))


if __name__ == "__main__":
    main()
