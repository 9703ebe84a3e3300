"""RetinaFace with random weights, or with heads fitted to one face.

Not every machine can fetch the trained weights.
"""

import hashlib
import math
import os
import pickle
import shutil
import sys
import zipfile
from fractions import Fraction

import cv2
import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from lipsync_models.crops import CropSpec
from pipelines.dataset.build import parts
from pipelines.dataset.build.sharding import ShardingConfig, ShardingRun
from pipelines.dataset.curation.config import CurationConfig
from pipelines.dataset.store import Dataset
from pipelines.errors import LipsyncError, LostResource
from pipelines.faces import retinaface_weights
from pipelines.faces.detectors import load_detector
from pipelines.faces.networks import Region
from pipelines.faces.retinaface_weights import RELEASE_FILE, USER_FILE
from pipelines.faces.tracking import follow_faces
from pipelines.media.video import Video
from pipelines.utils import affine
from tests.support import BIN, dub_arguments, free_port, picture, run, server, tone, write_media

pytestmark = [
    pytest.mark.extras,
    pytest.mark.filterwarnings("ignore::UserWarning:torchvision"),  # the package's predictor causes these
]

SIDE = 256
MESH_POINTS = [159, 386, 1, 61, 291]  # the five that RetinaFace gives


@pytest.fixture(scope="module")
def predictor():
    """The package's own, with random weights."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it calls PyPI
        from retinaface.predict_single import Model  # not at the top: this is collected without the extra

    torch.manual_seed(0)
    predictor = Model(max_size=SIDE)
    for name, layer in predictor.model.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            if name.endswith("bn3"):  # or the least change of a pixel changes everything
                torch.nn.init.constant_(layer.weight, 0.1)
    with torch.no_grad():
        predictor.model(normalised(random_images(4)))
        for head in predictor.model.ClassHead:
            head.conv1x1.bias[1::2] -= 0.5  # tens of faces in an image, not thousands
    predictor.eval()
    return predictor


@pytest.fixture(scope="module")
def random_weights(predictor, tmp_path_factory):
    return save_weights(predictor.model.state_dict(), tmp_path_factory.mktemp("random"))


def save_weights(weights, folder):
    folder.mkdir(exist_ok=True)
    torch.save(weights, folder / USER_FILE, _use_new_zipfile_serialization=False)
    return folder


def random_images(count):
    coarse = np.random.default_rng(0).integers(0, 256, (count, 16, 16, 3), np.uint8)
    return np.stack([cv2.resize(each, (SIDE, SIDE)) for each in coarse])


def normalised(images):
    return torch.tensor((images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float().movedim(3, 1)


def fit_weights(network, image, landmarks):
    """Weights that find this one face, with its box where the trained ones put it."""
    from retinaface.box_utils import encode, encode_landm

    view = normalised(image[None])
    view = torch.nn.functional.pad(view, (0, -view.shape[3] % 32, 0, -view.shape[2] % 32))
    with torch.no_grad():
        features = network.ssh3(network.fpn(network.body(view))[2])[0]
    low, high = landmarks.min(axis=0), landmarks.max(axis=0)
    low[1] -= 0.15 * (high[1] - low[1])
    column, row = ((low + high) / 2 // 32).astype(int)
    wanted = torch.zeros(features.shape[1:])
    wanted[row, column] = 20
    cells = features.flatten(1).T
    anchor = torch.tensor([[column * 32 + 16, row * 32 + 16, 256.0, 256.0]]).float()
    box, points = torch.tensor(np.r_[low, high])[None], torch.tensor(landmarks[MESH_POINTS]).view(1, 10)

    weights = {name: each * ("Head" not in name) for name, each in network.state_dict().items()}
    for level in range(3):
        weights[f"ClassHead.{level}.conv1x1.bias"][1::2] = -8
    ridge = torch.linalg.solve(cells.T @ cells + 0.1 * torch.eye(256), cells.T @ wanted.flatten())
    weights["ClassHead.2.conv1x1.weight"][1, :, 0, 0] = ridge
    weights["BboxHead.2.conv1x1.bias"][:4] = encode(box.float(), anchor, [0.1, 0.2])[0]
    weights["LandmarkHead.2.conv1x1.bias"][:10] = encode_landm(points.float(), anchor, [0.1, 0.2])[0]
    return weights


def only_face(tracked_frames):
    (landmarks,) = next(tracked_frames).faces.values()
    return landmarks


def test_a_batch_gives_what_the_packages_predictor_gives_one_by_one(predictor):
    from lipsync_models.pretrained.retinaface import build_retinaface, find_faces

    images = random_images(3)
    batch = find_faces(build_retinaface(predictor.model.state_dict()), torch.from_numpy(images))
    for image, ours in zip(images, batch, strict=True):
        theirs = predictor.predict_jsons(image, confidence_threshold=0.5)
        assert len(ours.scores) == len(theirs) > 10
        np.testing.assert_allclose(ours.scores, [face["score"] for face in theirs], atol=1e-4)
        # Rounding can swap two faces with almost the same score, so pair the faces by their boxes.
        distances = cdist(ours.boxes.flatten(1), [face["bbox"] for face in theirs])
        _, nearest = linear_sum_assignment(distances)
        theirs = [theirs[index] for index in nearest]
        np.testing.assert_allclose(ours.scores, [face["score"] for face in theirs], atol=1e-4)
        # It cuts off the fractions of pixels.
        for name, found in (("bbox", ours.boxes.flatten(1)), ("landmarks", ours.points)):
            np.testing.assert_allclose(found, [face[name] for face in theirs], atol=1.001)


def test_frames_of_mixed_sizes_give_the_same_together_alone_and_after_pickling(random_weights, monkeypatch):
    def flat(found):
        return [[*region.centre, region.side, region.angle] for regions in found for region in regions]

    detector = load_detector("retinaface", str(random_weights))
    monkeypatch.setattr("pipelines.faces.retinaface._MAX_BATCH_PIXELS", 2 * SIDE**2)
    lumas = random_images(4)[..., 0].copy()
    frames = [*map(picture, lumas[:3]), picture(lumas[3, :150])]
    together = detector.detect(frames)
    assert all(together)
    pickled = pickle.dumps(detector)
    assert len(pickled) < 1.1 * (random_weights / USER_FILE).stat().st_size
    copy = pickle.loads(pickled)
    alone = [copy.detect([each])[0] for each in frames]
    assert list(map(len, together)) == list(map(len, alone))
    np.testing.assert_allclose(flat(together), flat(alone), atol=0.01)


@pytest.mark.parametrize(
    ("size", "zoom", "degrees", "aspect", "scale"),
    [
        pytest.param((360, 288), 1, 0, 1, 1, id="small"),
        pytest.param((720, 1280), 2, 0, 1, 0.375, id="portrait"),
        pytest.param((960, 540), 1.5, 0, Fraction(4, 3), 0.5, id="anamorphic"),
        pytest.param((360, 288), 1, 30, 1, 1, id="tilted"),
        pytest.param((960, 540), 0.5, 0, 1, 1, id="found by the closer look"),
    ],
)
def test_a_box_becomes_the_region_in_which_the_mesh_finds_the_face(
    predictor, networks, talker, tmp_path, size, zoom, degrees, aspect, scale
):
    to_frame = cv2.getRotationMatrix2D((180, 144), degrees, zoom)
    to_frame[:, 2] += np.array(size) * 0.55 - (180, 144)
    frame = cv2.warpAffine(talker[0], to_frame, size)
    stored = cv2.resize(frame, (int(size[0] / aspect), size[1]))
    video = write_media(tmp_path / "v.mp4", [stored], sample_aspect_ratio=Fraction(aspect))
    (shown,) = Video.open(video).frames()
    landmarks = only_face(follow_faces([shown], networks))
    view = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    in_view = affine.apply(affine.resizing(scale, scale), landmarks[:, :2]) + 0.5
    detector = load_detector(
        "retinaface", str(save_weights(fit_weights(predictor.model, view, in_view), tmp_path))
    )

    (region,) = detector.detect_small(shown) if zoom < 1 else detector.detect([shown])[0]

    ideal = Region.around(landmarks)
    assert region.distance(ideal) < 0.04
    assert region.side == pytest.approx(ideal.side, rel=0.1)
    assert region.angle == pytest.approx(ideal.angle, abs=math.radians(5))
    assert np.abs(only_face(follow_faces([shown], networks, detector)) - landmarks).mean() < 0.01 * ideal.side


@pytest.fixture
def release(random_weights, tmp_path, monkeypatch):
    """A server on loopback in GitHub's place, an empty cache, and the archive that the server has."""
    served = tmp_path / "served"
    served.mkdir()
    with zipfile.ZipFile(served / RELEASE_FILE, "w") as archive:
        archive.write(random_weights / USER_FILE, "retinaface_resnet50_2020-07-20.pth")
    port = free_port()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("LIPSYNC_FACE_MODELS", raising=False)
    monkeypatch.setattr(retinaface_weights, "URL", f"http://127.0.0.1:{port}/{RELEASE_FILE}")
    monkeypatch.setattr(
        retinaface_weights, "_SHA256", hashlib.sha256((served / RELEASE_FILE).read_bytes()).hexdigest()
    )
    with server([sys.executable, "-m", "http.server", "--bind", "127.0.0.1", port], port, served):
        yield served / RELEASE_FILE


def test_the_weights_are_fetched_once_and_can_be_saved_to_a_folder(release, tmp_path):
    from pipelines.faces.retinaface import save_retinaface

    assert load_detector("retinaface").detect([picture(random_images(1)[0, ..., 0].copy())])[0]
    release.unlink()
    save_retinaface(str(tmp_path / "models"))
    shutil.rmtree(tmp_path / "cache")
    assert load_detector("retinaface", str(tmp_path / "models"))
    (tmp_path / "models" / RELEASE_FILE).write_bytes(b"PK")
    with pytest.raises(LipsyncError, match="SHA-256 differs"):
        load_detector("retinaface", str(tmp_path / "models"))


def test_a_wrong_or_failed_download_leaves_nothing_and_says_where_to_put_the_file(release, tmp_path):
    cache = tmp_path / "cache/lipsync/face-models"
    release.write_text("<html>")
    with pytest.raises(LipsyncError, match=f"SHA-256 differs.*get http.* and put it in {cache}$"):
        load_detector("retinaface")
    release.unlink()
    with pytest.raises(LipsyncError, match="404"):
        load_detector("retinaface")
    assert not list(cache.glob("*"))


def test_a_folder_without_the_right_weights_is_refused_and_no_code_in_them_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(LipsyncError, match=r"no such file.*face-models FOLDER --detector retinaface"):
        load_detector("retinaface", str(tmp_path))
    for weights, cause in (
        ({"w": torch.zeros(1)}, "not those of the ResNet-50"),
        ({"w": Trap()}, "run code"),
    ):
        with pytest.raises(LipsyncError, match=f"{USER_FILE}: not RetinaFace's weights .*{cause}"):
            load_detector("retinaface", str(save_weights(weights, tmp_path)))
    assert not (tmp_path / "ran").exists()


@pytest.fixture(scope="module")
def models(predictor, networks, footage, talker, tmp_path_factory):
    """A folder of all the models, with a RetinaFace that finds the `talker` and no one else."""
    landmarks = only_face(follow_faces(Video.open(footage / "grid/s1/swio1s.mp4").frames(), networks))
    folder = tmp_path_factory.mktemp("models")
    run(BIN / "lipsync", "face-models", folder)
    return save_weights(fit_weights(predictor.model, talker[0], landmarks[:, :2] + 0.5), folder)


def test_shard_uses_and_remembers_the_detector(models, footage, other_talker, tmp_path):
    videos, data = tmp_path / "videos", tmp_path / "data"
    videos.mkdir()
    shutil.copy(footage / "grid/s1/swio1s.mp4", videos)
    shard = [BIN / "lipsync", "shard", videos, data, "--face-models", models, "--workers", 1]
    run(*shard, "--detector", "retinaface")
    write_media(videos / "other.mp4", other_talker[:5], tone(1))  # MediaPipe would find her
    assert "Sharded 1 videos" in run(*shard).stdout

    dataset = Dataset.open(str(data))
    assert sum(each.frames for each in dataset.shards) == 75
    assert [(each.source, each.reason) for each in dataset.rejects()] == [("other.mp4", "no face found")]
    for name, redone in (("retinaface", 0), ("mediapipe", 2)):
        assert (
            len(ShardingRun(ShardingConfig(str(videos), str(data), curation={"detector": name})).todo)
            == redone
        )


def test_a_full_gpu_is_not_blamed_on_the_video(models, footage, tmp_path, monkeypatch):
    def overflow(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    processor = pickle.loads(
        parts.pickle_processor_maker(CropSpec(), CurationConfig(detector="retinaface"), str(models))
    )()
    monkeypatch.setattr("pipelines.faces.retinaface.find_faces", overflow)
    with pytest.raises(LostResource, match="fewer --workers"):
        processor.extract(footage / "grid/s1/swio1s.mp4", tmp_path / "rows")


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_dub_is_quiet_and_calls_nobody(models, footage, tmp_path):
    strace = ["strace", "-fqq", "--seccomp-bpf", "-e", "trace=connect,sendto,execve", "-o", "trace"]
    options = ["--detector", "retinaface", "--face-models", models]
    done = run(*strace, BIN / "lipsync", "dub", *dub_arguments(footage), *options, cwd=tmp_path)
    assert "Dubbed 75" in done.stdout
    assert "warn" not in done.stderr.lower()
    trace = (tmp_path / "trace").read_text()
    assert "execve" in trace and "AF_INET" not in trace
