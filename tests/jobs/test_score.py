import json

import numpy as np
import pytest

from jobs.cli import main
from lipsync_models.expert import Expert
from tests.support import untrained, write_media


@pytest.fixture
def score(tmp_path, capsys, face_models):
    def score(frames, sound, *options):
        video = write_media(tmp_path / "v.mkv", frames, sound[None])
        assert main(["score", str(video), "--json", *map(str, options)]) == 0
        return json.loads(capsys.readouterr().out)

    return score


@pytest.mark.parametrize("late_ms", [-200, 120])
def test_a_shift_of_the_sound_is_recovered(score, other_talker, sentence, late_ms):
    found = score(other_talker, np.roll(sentence, 16 * late_ms))
    assert found["offset_ms"] == pytest.approx(late_ms, abs=60)
    assert found["confidence"] > 0.3


def test_the_main_speaker_is_the_one_who_is_heard(score, talker, other_talker, sentence):
    found = score([np.hstack(pair) for pair in zip(talker, other_talker, strict=True)], sentence)
    speaker, other = found["faces"]
    assert speaker["box"][0] > 360 > other["box"][2]
    assert found["confidence"] == speaker["confidence"] > other["confidence"] + 0.2


def test_a_still_face_has_no_offset(score, talker, sentence):
    found = score([talker[0]] * 30, sentence)
    assert (found["offset_ms"], found["confidence"], len(found["faces"])) == (None, 0, 1)


def test_an_untrained_expert_finds_no_agreement(score, other_talker, sentence, tmp_path):
    found = score(other_talker, sentence, "--expert", untrained(tmp_path / "expert", Expert))
    assert found["scorer"].startswith("expert sha256:")
    assert found["confidence"] < 0.1


def test_a_video_without_sound_is_refused(talker, tmp_path, capsys, face_models):
    assert main(["score", str(write_media(tmp_path / "mute.mp4", talker[:5]))]) == 2
    assert "mute.mp4: has no sound" in capsys.readouterr().err
