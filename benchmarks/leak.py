"""How much of an engine's leak comes from the source's picture, and how much from sentences being alike.

python benchmarks/leak.py VIDEO... [--model REF]

Each video is dubbed with the sound of the next. The same sound is also dubbed onto a third video, and that
control is measured against the first one. It never saw those pictures, so its leak is only resemblance.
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
from pipelines.metrics.movement import against_truth, openings_of
from pipelines.utils.scratch import scratch_folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--model")
    args = parser.parse_args()
    networks, lip_mesh = FaceNetworks(load_face_models()), LipMesh(load_lip_mesh())
    dubber = load_dubber(args.model)

    def mouth_in(path):
        video = Video.open(path)
        return openings_of(video, [max(track_faces(video.frames(), networks).tracks, key=len)], lip_mesh)

    def dubbed_mouth(video, sound):
        with scratch_folder() as folder:
            dubber.dub(video, sound, folder / "dub.mp4", Options(length="cut"))
            return mouth_in(folder / "dub.mp4")

    real, leaks = {path: mouth_in(path) for path in args.videos}, []
    for source, sound, third in zip(*(np.roll(args.videos, -shift) for shift in range(3)), strict=True):
        figures = [
            against_truth(dubbed_mouth(each, sound), real[source], real[sound]) for each in (source, third)
        ]
        if all(figures):
            leaks.append([each["leak"] for each in figures])
    own, control = np.transpose(leaks)
    for name, values in (("leak", own), ("resemblance", control), ("from the picture", own - control)):
        print(f"{name}: {values.mean():.2f} ±{2 * values.std(ddof=1) / len(values) ** 0.5:.2f}")


if __name__ == "__main__":
    main()
