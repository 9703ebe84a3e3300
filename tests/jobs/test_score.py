import json

import numpy as np
import pytest

from jobs.cli import main
from lipsync_models import weights
from lipsync_models.expert import Expert
from pipelines.api import load_dubber
from pipelines.model_store.references import load_model
from tests.support import untrained, write_media
from tests.syncnet import random_syncnet


@pytest.fixture
def score(tmp_path, capsys, face_models):
    def score(frames, audio, *options):
        video = write_media(tmp_path / "v.mkv", frames, audio[None])
        assert main(["score", str(video), "--json", *map(str, options)]) == 0
        return json.loads(capsys.readouterr().out)

    return score


@pytest.mark.parametrize("late_ms", [-200, 120])
def test_a_shift_of_the_audio_is_recovered(score, other_talker, sentence, late_ms):
    found = score(other_talker, np.roll(sentence, 16 * late_ms))
    assert found["offset_ms"] == pytest.approx(late_ms, abs=60)
    assert found["confidence"] > 0.3


def test_the_main_speaker_is_the_face_in_sync_with_the_audio(score, talker, other_talker, sentence):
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


def test_a_video_without_audio_is_refused(talker, tmp_path, capsys, face_models):
    assert main(["score", str(write_media(tmp_path / "mute.mp4", talker[:5]))]) == 2
    assert "mute.mp4: has no sound" in capsys.readouterr().err


def test_lse_comes_with_its_offset_and_its_scorer(score, other_talker, sentence, tmp_path):
    found = score(other_talker[:22], sentence, "--syncnet", random_syncnet(tmp_path / "syncnet_v2.model"))
    assert found["lse_d"] > 0 and found["lse_c"] >= 0 and found["lse_offset_ms"] % 40 == 0
    assert found["lse_scorer"].endswith("(not the published weights)")
    assert found["independent"] is True


def test_a_scorer_that_drove_a_dub_or_taught_its_model_is_not_independent(talker, sentence, tmp_path, capsys):
    face = write_media(tmp_path / "face.mp4", talker[:10], sentence[None, :6400])
    teacher, unrelated = (untrained(tmp_path / name, Expert, seed) for seed, name in enumerate("ab"))
    generator = tmp_path / "pupil"
    network = weights.load(untrained(generator))
    load_dubber(generator).dub(face, face, tmp_path / "untraceable.mp4")
    generator.write_bytes(
        weights.serialise(network, lineage=" ".join(load_model(str(teacher), Expert).lineage))
    )

    def independent(dub, *options):
        assert main(["score", str(tmp_path / dub), "--json", *map(str, options)]) == 0
        return json.loads(capsys.readouterr().out)["independent"]

    load_dubber().dub(face, face, tmp_path / "morph.mp4")
    assert (independent("morph.mp4"), independent("morph.mp4", "--expert", teacher)) == (False, True)
    assert independent("untraceable.mp4", "--expert", teacher) is None
    for dub in ("rendered.mp4", "rendered.mov", "rendered.mkv"):
        load_dubber(generator).dub(face, face, tmp_path / dub)
        assert [independent(dub, "--expert", expert) for expert in (teacher, unrelated)] == [False, True]
