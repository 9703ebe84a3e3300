from fractions import Fraction

import numpy as np
import pytest

from lipsync_models.crops import CropSpec
from pipelines.dataset import extraction
from pipelines.dataset.schema import unpack_landmarks
from pipelines.faces.landmarks import OUTER_EYE_CORNERS
from pipelines.media.crop_clips import decode_crops
from tests.support import tone, write_media


@pytest.mark.parametrize("fps", [Fraction(25, 2), Fraction(30_000, 1001), 50])
def test_any_rate_becomes_25_fps_with_sound_and_picture_together(tmp_path, networks, talker, fps):
    frames = [talker[0].copy() for _ in range(round(1.6 * fps))]
    for frame in frames[round(1.2 * fps) :]:
        frame[235:250, 150:190] = 0  # on the throat, from 1.2 s on
    sound = np.hstack([np.zeros((1, 57_600)), tone(0.4, 48_000)])
    path = write_media(tmp_path / "v.mkv", frames, sound, fps=fps, rate=48_000)
    (row,) = extraction.extract_clips(path, networks, CropSpec())
    darkness = (decode_crops(row["crops"])[:, 70:].max(axis=3) < 20).sum(axis=(1, 2))
    assert row["frames"] == len(darkness) == 40
    assert np.argmax(darkness > darkness.max() / 2) == 30
    assert np.argmax(abs(row["audio"]) > 1000) == pytest.approx(30 * 640, abs=8)
    assert (len(row["audio"]), len(row["mel"])) == (40 * 640, 129 * 80)


def test_a_long_track_is_cut_without_losing_a_frame(tmp_path, networks, talker, monkeypatch):
    monkeypatch.setattr(extraction, "LONGEST_CLIP", 30)
    monkeypatch.setattr(extraction, "_KEPT_BYTES", 0)
    rows = list(
        extraction.extract_clips(write_media(tmp_path / "v.mp4", talker, tone(3)), networks, CropSpec(192))
    )
    assert [(row["first_frame"], row["frames"]) for row in rows] == [(0, 25), (25, 25), (50, 25)]
    assert decode_crops(rows[1]["crops"]).shape == (25, 192, 192, 3)
    eyes = unpack_landmarks(rows[1]["landmarks"], 192)[:, OUTER_EYE_CORNERS, :2].mean(axis=1) / 192
    assert np.abs(eyes - (0.5, 0.2)).max() < 0.04
