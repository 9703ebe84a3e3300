"""How often the scorer recovers a shift of the audio, and what confidence it gives to the wrong audio.

python benchmarks/scoring.py VIDEO... [--expert REF]
"""

import argparse
from pathlib import Path

import numpy as np

from lipsync_models.audio import SAMPLE_RATE
from pipelines.faces.model_files import load_face_models
from pipelines.faces.networks import FaceNetworks
from pipelines.faces.tracking import FaceTrack, track_faces
from pipelines.media.video import Video
from pipelines.metrics.scoring import read_speech
from pipelines.metrics.sync_scorers import load_sync_scorer
from pipelines.sync.agreement import Agreement, measure_agreement

SHIFTS_MS = [sign * 40 * frames for frames in range(2, 9) for sign in (-1, 1)]
TOLERANCE_MS = 40


def delay(speech: np.ndarray, milliseconds: int) -> np.ndarray:
    """Return 16 kHz audio of the same length, shifted later. A negative delay shifts it earlier."""
    shift = milliseconds * SAMPLE_RATE // 1000
    return np.pad(speech, abs(shift))[abs(shift) - shift :][: len(speech)]


def best_agreement(
    faces: list[tuple[FaceTrack, np.ndarray]], audio: np.ndarray, stillness: float
) -> Agreement:
    """Return the agreement of the face that is in sync for longest, given mouth and audio embeddings."""
    scored = [(measure_agreement(track.times, mouth, audio, stillness), len(track)) for track, mouth in faces]
    return max(scored, key=lambda face: (face[0].confidence * face[1], face[1]))[0]


def main() -> None:
    """Score each video with its own audio, with that audio shifted, and with the other videos' audio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--expert")
    args = parser.parse_args()
    scorer = load_sync_scorer(args.expert)
    networks = FaceNetworks(load_face_models())
    videos = [Video.open(path) for path in args.videos]
    speeches = [read_speech(video) for video in videos]
    embeddings = [scorer.embed_audio(speech) for speech in speeches]
    hits, own_confidences, other_confidences = [], [], []
    for video, speech, own in zip(videos, speeches, embeddings, strict=True):
        tracks = track_faces(video.frames(), networks).tracks
        faces = list(zip(tracks, scorer.embed_tracks(video, tracks), strict=True))
        unshifted = best_agreement(faces, own, scorer.stillness)
        shifted = (scorer.embed_audio(delay(speech, ms)) for ms in SHIFTS_MS)
        offsets = np.array(
            [best_agreement(faces, audio, scorer.stillness).offset_ms for audio in shifted], float
        )
        hits.append(abs(offsets - SHIFTS_MS - (unshifted.offset_ms or 0)) <= TOLERANCE_MS)
        own_confidences.append(unshifted.confidence)
        other_confidences += [
            best_agreement(faces, audio, scorer.stillness).confidence
            for audio in embeddings
            if audio is not own
        ]
        print(
            f"{video.path}: {unshifted.offset_ms} ms, {unshifted.confidence}, {hits[-1].sum()} shifts found"
        )
    print(f"recovered {np.sum(hits)} of {np.size(hits)} shifts")
    print("confidence at the 5th, 50th and 95th percentile")
    for name, values in (("own sound", own_confidences), ("another's", other_confidences or [np.nan])):
        print(f"  {name}: {np.percentile(values, [5, 50, 95]).round(2)}")


if __name__ == "__main__":
    main()
