"""Measure how much of an engine's leak comes from the source's frames, and how much from similar sentences.

python benchmarks/leak.py VIDEO... [--model REF]

Leak is the source's old mouth movement showing through in a dub. Each video is dubbed with the audio of the
next. The same audio is also dubbed onto a third video, and that control is measured against the first one. It
never saw those frames, so its leak is only resemblance.
"""

import argparse
from pathlib import Path

import numpy as np

from pipelines.api import Options, load_dubber
from pipelines.faces.lip_mesh import LipMesh
from pipelines.faces.model_files import load_face_models, load_lip_mesh
from pipelines.faces.networks import FaceNetworks
from pipelines.faces.tracking import track_faces
from pipelines.media.video import Video
from pipelines.metrics.movement import compare_with_ground_truth, measure_mouth
from pipelines.utils.scratch import scratch_folder


def main():
    """Run the benchmark, and print each mean with two standard errors."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--model")
    args = parser.parse_args()
    networks = FaceNetworks(load_face_models())
    lip_mesh = LipMesh(load_lip_mesh())
    dubber = load_dubber(args.model)

    def measure_openings(path):
        video = Video.open(path)
        return measure_mouth(video, [max(track_faces(video.frames(), networks).tracks, key=len)], lip_mesh)

    def dub_and_measure(video, audio):
        with scratch_folder() as folder:
            dubber.dub(video, audio, folder / "dub.mp4", Options(length="cut"))
            return measure_openings(folder / "dub.mp4")

    real = {path: measure_openings(path) for path in args.videos}
    leaks = []
    for source, audio, third in zip(*(np.roll(args.videos, -shift) for shift in range(3)), strict=True):
        metrics = [
            compare_with_ground_truth(dub_and_measure(each, audio), real[source], real[audio])
            for each in (source, third)
        ]
        if all(metrics):
            leaks.append([each["leak"] for each in metrics])
    own, control = np.transpose(leaks)
    for name, values in (("leak", own), ("resemblance", control), ("from the picture", own - control)):
        print(f"{name}: {values.mean():.2f} ±{2 * values.std(ddof=1) / len(values) ** 0.5:.2f}")


if __name__ == "__main__":
    main()
