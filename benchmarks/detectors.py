"""Time one search for faces with each detector. It needs the retinaface extra.

python benchmarks/detectors.py VIDEO [--face-models FOLDER]
"""

import argparse
from itertools import islice
from pathlib import Path
from statistics import median
from timeit import repeat

import numpy as np

from pipelines.faces.model_files import load_face_models
from pipelines.faces.networks import FaceNetworks, Region
from pipelines.faces.retinaface import load_retinaface
from pipelines.media.video import Video


def main() -> None:
    """Print the median time per frame of each kind of search, on the first 16 frames of a video."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("--face-models")
    args = parser.parse_args()
    batch = list(islice(Video.open(args.video).frames(), 16))
    first = batch[0]
    mediapipe = FaceNetworks(load_face_models())
    retinaface = load_retinaface(args.face_models)
    size = np.array([first.width, first.height])
    searches = {
        "MediaPipe": (1, lambda: mediapipe.detect(first, Region(size / 2, size.max()))),
        "RetinaFace": (1, lambda: retinaface.detect([first])),
        f"RetinaFace, {len(batch)} at once": (len(batch), lambda: retinaface.detect(batch)),
        "RetinaFace, for small faces": (1, lambda: retinaface.detect_small(first)),
    }
    for name, (frames, search) in searches.items():
        print(f"{name:30}{1000 * median(repeat(search, number=1, repeat=5)) / frames:7.0f} ms a frame")


if __name__ == "__main__":
    main()
