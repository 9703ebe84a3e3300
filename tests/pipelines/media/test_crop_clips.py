import os
import sys

from tests.support import run

ENCODE = """
import hashlib, sys
import av, numpy as np
from pipelines.media.crop_clips import encode_crops
for path in sys.argv[1:]:
    crops = [frame.to_ndarray(format="rgb24")[130:226, 110:206] for frame in av.open(path).decode(video=0)]
    print(hashlib.sha256(encode_crops(np.stack(crops))).hexdigest())
"""


def test_crops_are_encoded_alike_whatever_was_in_memory(footage):
    """glibc fills new memory according to MALLOC_PERTURB_. Left to itself, x264 reads that with AVX-512."""
    videos = sorted((footage / "grid/s1").glob("*.mp4"))[:4]
    digests = [
        run(sys.executable, "-c", ENCODE, *videos, env=os.environ | {"MALLOC_PERTURB_": fill}).stdout.split()
        for fill in ("1", "128")
    ]
    assert len(digests[0]) == 4
    assert digests[0] == digests[1]
