"""How often the scorer recovers a shift of the sound, and what confidence it gives to the wrong sound.

python benchmarks/scoring.py VIDEO... [--expert REF]
"""

import argparse
from pathlib import Path

import numpy as np

from lipsync_models.audio import SAMPLE_RATE
from pipelines.faces.model_files import load_face_models
from pipelines.faces.networks import FaceNetworks
from pipelines.faces.tracking import track_faces
from pipelines.media.audio import AudioTrack
from pipelines.media.video import Video
from pipelines.metrics.sync_scorers import load_sync_scorer
from pipelines.sync.agreement import agreement

SHIFTS_MS = [sign * 40 * frames for frames in range(2, 9) for sign in (-1, 1)]
TOLERANCE_MS = 40


def delayed(speech: np.ndarray, milliseconds: int) -> np.ndarray:
    shift = milliseconds * SAMPLE_RATE // 1000
    return np.pad(speech, abs(shift))[abs(shift) - shift :][: len(speech)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--expert")
    args = parser.parse_args()
    critic, networks = load_sync_scorer(args.expert), FaceNetworks(load_face_models())
    videos = [Video.open(path) for path in args.videos]
    sounds = [AudioTrack.open(video.path, video.start).mono(SAMPLE_RATE) for video in videos]
    heard = [critic.prepare_audio(sound) for sound in sounds]
    hits, own, others = [], [], []
    for video, sound, its_own in zip(videos, sounds, heard, strict=True):
        tracks = track_faces(video.frames(), networks).tracks
        faces = list(zip(tracks, critic.watch(video, tracks), strict=True))

        def best(rows, faces=faces):
            found = [(agreement(t.times, seen, rows, critic.stillness), len(t)) for t, seen in faces]
            return max(found, key=lambda pair: (pair[0].confidence * pair[1], pair[1]))[0]

        unshifted = best(its_own)
        offsets = np.array(
            [best(critic.prepare_audio(delayed(sound, ms))).offset_ms for ms in SHIFTS_MS], float
        )
        hits.append(abs(offsets - SHIFTS_MS - (unshifted.offset_ms or 0)) <= TOLERANCE_MS)
        own.append(unshifted.confidence)
        others += [best(rows).confidence for rows in heard if rows is not its_own]
        print(
            f"{video.path}: {unshifted.offset_ms} ms, {unshifted.confidence}, {hits[-1].sum()} shifts found"
        )
    print(f"recovered {np.sum(hits)} of {np.size(hits)} shifts")
    print("confidence at the 5th, 50th and 95th percentile")
    for name, values in (("own sound", own), ("another's", others or [np.nan])):
        print(f"  {name}: {np.percentile(values, [5, 50, 95]).round(2)}")


if __name__ == "__main__":
    main()
