import io
import json
import pickle
import re
import socket
import sys
from contextlib import redirect_stderr

import cv2
import numpy as np
import pytest
import torch

from lipsync_models.crops import CropSpec
from lipsync_models.frechet import frechet_distance
from pipelines.errors import LipsyncError, UnusableFile
from pipelines.faces.alignment import crop_transforms
from pipelines.faces.tracking import track_faces
from pipelines.media.video import Video
from pipelines.metrics.feature_extractors import DINOV2, load_dinov2, load_inception
from pipelines.model_store import downloads
from pipelines.utils import affine
from tests.support import picture


@pytest.fixture(scope="module")
def files(footage):
    return {name: downloads.hub_file(DINOV2, name) for name in ("config.json", "model.safetensors")}


@pytest.fixture(scope="module")
def lens(files):
    """Once cached, it loads in silence and without a network."""
    reached = []
    with pytest.MonkeyPatch.context() as patch, redirect_stderr(io.StringIO()) as said:
        patch.setattr(socket, "getaddrinfo", lambda *address, **_: reached.append(address) or [])
        loaded = load_dinov2()
    assert (reached, said.getvalue()) == ([], "")
    return loaded


@pytest.fixture(scope="module")
def face(footage, networks):
    """Every fifth picture of a clip, its map onto the crop and its landmarks."""
    pictures = list(Video.open(footage / "grid/s1/swio1s.mp4").frames())[::5]
    (track,) = track_faces(pictures, networks).tracks
    return list(zip(pictures, crop_transforms(track, CropSpec()), track.landmarks, strict=True))


@pytest.fixture(scope="module")
def views(lens, face):
    return np.stack([lens.view(frame, to_crop) for frame, to_crop, _ in face])


@pytest.fixture(scope="module")
def features(lens, views):
    return lens.features(views)


def test_it_says_which_figure_it_gives(lens, features):
    assert (lens.key, lens.dimensions) == ("fd_dinov2", 384)
    assert re.fullmatch("dinov2-small sha256:[0-9a-f]{12}", lens.name)
    assert (features.shape, features.dtype) == ((15, 384), np.float32)


def test_the_view_holds_nose_mouth_and_chin_but_no_eyes(lens, face):
    frame, to_crop, landmarks = face[7]

    def shows(*points):
        luma = np.zeros_like(frame.planes[0])
        for x, y, _ in landmarks[list(points)].round().astype(int):
            luma[y - 1 : y + 2, x - 1 : x + 2] = 255
        return cv2.connectedComponents(np.uint8(lens.view(picture(luma), to_crop)[..., 0] > 127))[0] - 1

    assert shows(1, 61, 291, 152) == 4
    assert shows(33, 133, 263, 362) == 0


def test_the_view_keeps_detail_that_the_crop_loses(lens):
    stripes = picture(np.tile(np.uint8([0, 0, 255, 255]), (384, 96)))
    to_crop = affine.resizing(0.25, 0.25)
    view = lens.view(stripes, to_crop)
    assert (view.shape, view.dtype) == ((126, 126, 3), np.uint8)
    assert view.std() > 50 > 1 > stripes.sample(to_crop, 96).std()


def test_blur_and_a_smudge_are_further_than_mild_compression(lens, views, features):
    smudged = views.copy()
    smudged[:, 45:85, 30:96] = 128
    compressed = np.stack([cv2.imdecode(cv2.imencode(".jpg", view)[1], cv2.IMREAD_COLOR) for view in views])
    blurred = np.stack([cv2.GaussianBlur(view, (0, 0), 3) for view in views])
    few = np.random.default_rng(0).normal(size=(384, 8))  # so that 15 views are enough
    mild, *defects = (
        frechet_distance(features @ few, lens.features(each) @ few) for each in (compressed, blurred, smudged)
    )
    assert min(defects) > 5 * mild > 0


def test_features_are_the_class_token_of_a_normalised_view(lens, views, features):
    pixels = (views[:1] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.inference_mode():
        expected = lens.network.dinov2.cpu()(torch.tensor(pixels).float().permute(0, 3, 1, 2)).pooler_output
    assert features[:1] == pytest.approx(expected.numpy(), abs=0.02)


def test_a_pickled_lens_gives_the_same_rows_in_any_batches(lens, views, features, monkeypatch):
    monkeypatch.setattr("pipelines.metrics.feature_extractors._AT_ONCE", 2)
    sent = pickle.loads(pickle.dumps(lens))
    assert sent.features(views[2::-1]) == pytest.approx(features[2::-1], abs=0.02)
    assert sent.features(views[:0]).shape == (0, 384)


def test_a_folder_serves_in_place_of_the_hub(files, lens, views, features, tmp_path, monkeypatch):
    for name, path in files.items():
        (tmp_path / name).symlink_to(path)
    monkeypatch.delattr(downloads, "hub_file")
    copy = load_dinov2(str(tmp_path))
    assert copy.name == lens.name
    assert copy.features(views[:1]) == pytest.approx(features[:1], abs=0.02)


def test_a_folder_without_a_whole_model_is_refused(files, tmp_path):
    with pytest.raises(UnusableFile, match=r"config\.json: no such file"):
        load_dinov2(str(tmp_path))
    deeper = json.loads(files["config.json"].read_text()) | {"num_hidden_layers": 13}
    (tmp_path / "config.json").write_text(json.dumps(deeper))
    (weights := tmp_path / "model.safetensors").write_text("<html>")
    with pytest.raises(UnusableFile, match="not a DINOv2 model"):
        load_dinov2(str(tmp_path))
    weights.unlink()
    weights.symlink_to(files["model.safetensors"])
    with pytest.raises(UnusableFile, match="do not fit"):
        load_dinov2(str(tmp_path))


def test_fid_without_its_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_fidelity.feature_extractor_inceptionv3", None)
    with pytest.raises(LipsyncError, match=r"\A.*pip install '\.\[fid\]'.*\Z"):
        load_inception()
