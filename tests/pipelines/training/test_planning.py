from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipsync_models import weights
from lipsync_models.crops import BOX
from lipsync_models.expert import Expert
from pipelines.errors import LipsyncError
from pipelines.training import run
from pipelines.training.config import TrainingConfig
from pipelines.training.planning import Budget, make_plan, resolve
from pipelines.training.run import train
from pipelines.training.run_folder import RunFolder
from pipelines.training.task import Optimisation
from tests.support import cartoon_dataset, untrained


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "hd"}, "needs 192 px .* holds 96 px .* --crop-size 192"),
        ({"model": "generator"}, "name it with --expert"),
        ({"model": "generator", "no_expert": True, "tune_expert": True}, "--no-expert goes with neither"),
        ({"workers": 3}, "batch of 64 cannot be shared evenly among 3"),
        ({"model": "lips", "preset": "hd"}, "the lips model has no hd preset"),
        ({"preset": "large"}, "--preset large is for training the lips"),
        ({"teacher": "builtin:lips"}, "--teacher is for training the lips"),
        ({"model": "lips", "recordings": "talks"}, "--recordings need a --teacher"),
        ({"model": "lips", "recordings": "talks", "teacher": "builtin:lips"}, "talks: no such folder"),
        ({"model": "lips", "speaker": "nobody"}, "has no speaker 'nobody'"),
        ({"model": "lips", "preset": "large", "init": ["builtin:lips"]}, "differs .* in audio features"),
        ({"model": "lips", "window": 3}, "--window is for training the expert, not the lips"),
        ({"synthetic_minutes": 0}, "is for training the lips"),
        ({"speaker": "cartoon"}, "--speaker is for training the lips or the obamanet or the voice"),
        ({"model": "obamanet", "speaker": "nobody"}, "has no speaker 'nobody'; it has cartoon"),
        ({"model": "obamanet", "preset": "hd"}, "multiple of 64 px.* --crop-size 192"),
        ({"model": "voice", "language": "xx"}, "numbers cannot be spelt in 'xx'"),
        ({"model": "voice", "preset": "hd"}, "no hd preset"),
        ({"batch_size": 1}, "an expert needs a --batch-size of at least 2"),
        (
            {"model": "occlusion", "register": "x"},
            "--register is for training the expert or .*, not the occl",
        ),
        ({"window": 10}, "at most 9 frames"),
        ({"register": "model@latest"}, "reserves the alias"),
        ({"register": "a/b"}, "NAME or NAME@ALIAS"),
        ({"data": "nowhere"}, "not a dataset"),
        ({"out": "/x/runtime_resources/working_dir_files/_ray_pkg_1/run"}, "Ray's working copy"),
    ],
)
def test_a_bad_config_is_refused_before_ray_starts(cartoons, tmp_path, settings, message):
    with pytest.raises(LipsyncError, match=message):
        train(
            TrainingConfig(
                **{"model": "expert", "data": cartoons.location, "out": str(tmp_path / "run"), **settings}
            )
        )
    assert not (tmp_path / "run").exists()


def test_a_trained_model_is_never_overwritten(cartoons, tmp_path):
    untrained(tmp_path / "expert.safetensors", Expert)
    with pytest.raises(LipsyncError, match="already holds a trained model"):
        train(TrainingConfig("expert", cartoons.location, str(tmp_path)))


def test_an_empty_split_is_named(tmp_path):
    dataset = cartoon_dataset(tmp_path, shards=[("train", 1)])
    with pytest.raises(LipsyncError, match="no clips in its val split"):
        make_plan(TrainingConfig("expert", dataset.location, "run"), None)


def test_models_that_do_not_fit_are_refused(tmp_path, cartoons):
    large = cartoon_dataset(tmp_path / "large", 192, shards=[("train", 1), ("val", 1)])
    expert, generator = str(untrained(tmp_path / "e", Expert)), str(untrained(tmp_path / "g"))
    with pytest.raises(LipsyncError, match=r"trained on 96 px .* holds 192 px"):
        make_plan(TrainingConfig("generator", large.location, "run", "hd", expert=expert), None)
    with pytest.raises(LipsyncError, match="it holds the generator; the expert is needed"):
        make_plan(TrainingConfig("generator", cartoons.location, "run", expert=generator), None)
    untrained(tmp_path / "run" / "expert.safetensors", Expert)
    with pytest.raises(LipsyncError, match="it holds the expert; the voice is needed"):
        make_plan(TrainingConfig("voice", cartoons.location, "unused", init=[str(tmp_path / "run")]), None)
    with pytest.raises(LipsyncError, match=r"does not fit.* in face encoder, audio encoder"):
        make_plan(TrainingConfig("expert", cartoons.location, "run", "paper", init=[expert]), None)


@given(st.floats(60, 1e5), st.floats(0.01, 0.5), st.floats(0, 20))
def test_a_timed_run_ends_on_time_with_its_rate_at_zero(seconds, step_seconds, closing):
    budget, optimisation = Budget(deadline=1000 + seconds), Optimisation(1.0, decay=True)
    last_step_starts = 1000 + seconds - closing - step_seconds
    before = budget.progress(7, 1000, last_step_starts, closing)
    assert before < 1
    assert optimisation.rate(before) < 1e-3
    assert budget.progress(8, 1000, last_step_starts + step_seconds * 1.001, closing) == 1


def test_whichever_limit_comes_first_ends_the_run():
    assert Budget(steps=10, deadline=100).progress(10, 0, 1, 0) == 1
    assert Budget(steps=10, deadline=100).progress(1, 0, 100, 0) == 1


def test_a_slow_start_still_leaves_time_to_train():
    assert Budget(deadline=100, min_seconds=20).progress(1, 500, 505, 0) == 0.25


def test_a_voice_says_what_it_learns_from_and_that_it_has_few_words(cartoons):
    first, second = resolve(TrainingConfig("voice", cartoons.location, "run")).spec.remarks
    assert first == "Learning from 0.1 minutes of cartoon; the dataset has 0.2 in all"
    assert "only 8 different words" in second


def test_the_authors_networks_start_a_run_on_box_crops_and_on_no_others(authors_files, cartoons, tmp_path):
    boxes = cartoon_dataset(tmp_path, shards=[("train", 1), ("val", 1)], geometry=BOX).location
    generator, discriminator = (str(authors_files(kind)) for kind in ("generator", "discriminator"))
    config = TrainingConfig("generator", boxes, "run", init=[discriminator, generator], no_expert=True)
    plan, parameters = make_plan(config, None)
    assert plan.start.weights.keys() == {"generator", "discriminator"}
    # As theirs was trained, and not as it is run.
    assert (parameters["preset"], parameters["network.audio_offset"]) == ("paper", -0.04)
    for changes, message in (
        ({"data": cartoons.location, "init": [discriminator]}, "shard with --crop-size 96 --geometry box"),
        ({"init": [discriminator] * 2}, "names two discriminators"),
        ({"preset": "small"}, "choose paper or hd"),
        ({"model": "obamanet", "no_expert": False}, "without --geometry"),
    ):
        with pytest.raises(LipsyncError, match=message):
            make_plan(replace(config, **changes), None)


def test_the_expert_and_init_are_each_loaded_once(cartoons, tmp_path, monkeypatch):
    expert, generator = untrained(tmp_path / "expert", Expert), untrained(tmp_path / "generator")
    loaded, load = [], weights.load
    monkeypatch.setattr(weights, "load", lambda path: loaded.append(path.name) or load(path))
    config = TrainingConfig("generator", cartoons.location, "", expert=str(expert), init=[str(generator)])
    resolved, _, _ = run.open_run(config, RunFolder(str(tmp_path / "run")))
    resolved.plan()
    resolved.parameters()
    assert loaded == ["expert", "generator"]


def test_a_misspelt_option_is_not_ignored(cartoons):
    with pytest.raises(TypeError, match="no model has the option 'windows'"):
        resolve(TrainingConfig("expert", cartoons.location, "run", windows=3))
