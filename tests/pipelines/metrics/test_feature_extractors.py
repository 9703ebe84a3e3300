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
from pipelines.metrics.feature_extractors import DINOV2_REPOSITORY, load_dinov2, load_inception
from pipelines.model_store import downloads
from pipelines.utils import affine
from tests.support import picture


@pytest.fixture(scope="module")
def files(footage):
    return {
        name: downloads.hub_file(DINOV2_REPOSITORY, name) for name in ("config.json", "model.safetensors")
    }


@pytest.fixture(scope="module")
def extractor(files):
    """Once cached, it loads in silence and without a network."""
    reached = []
    with pytest.MonkeyPatch.context() as patch, redirect_stderr(io.StringIO()) as stderr:
        patch.setattr(socket, "getaddrinfo", lambda *address, **_: reached.append(address) or [])
        loaded = load_dinov2()
    assert (reached, stderr.getvalue()) == ([], "")
    return loaded


@pytest.fixture(scope="module")
def face(footage, networks):
    """Every fifth frame of a clip, its map onto the crop and its landmarks."""
    frames = list(Video.open(footage / "grid/s1/swio1s.mp4").frames())[::5]
    (track,) = track_faces(frames, networks).tracks
    return list(zip(frames, crop_transforms(track, CropSpec()), track.landmarks, strict=True))


@pytest.fixture(scope="module")
def crops(extractor, face):
    return np.stack([extractor.crop(frame, to_crop) for frame, to_crop, _ in face])


@pytest.fixture(scope="module")
def features(extractor, crops):
    return extractor.extract(crops)


def test_it_says_which_metric_it_gives(extractor, features):
    assert (extractor.key, extractor.dimensions) == ("fd_dinov2", 384)
    assert re.fullmatch("dinov2-small sha256:[0-9a-f]{12}", extractor.name)
    assert (features.shape, features.dtype) == ((15, 384), np.float32)


def test_the_crop_holds_nose_mouth_and_chin_but_no_eyes(extractor, face):
    frame, to_crop, landmarks = face[7]

    def shows(*points):
        luma = np.zeros_like(frame.planes[0])
        for x, y, _ in landmarks[list(points)].round().astype(int):
            luma[y - 1 : y + 2, x - 1 : x + 2] = 255
        return cv2.connectedComponents(np.uint8(extractor.crop(picture(luma), to_crop)[..., 0] > 127))[0] - 1

    assert shows(1, 61, 291, 152) == 4
    assert shows(33, 133, 263, 362) == 0


def test_the_crop_keeps_detail_that_the_default_face_crop_loses(extractor):
    stripes = picture(np.tile(np.uint8([0, 0, 255, 255]), (384, 96)))
    to_crop = affine.resizing(0.25, 0.25)
    crop = extractor.crop(stripes, to_crop)
    assert (crop.shape, crop.dtype) == ((126, 126, 3), np.uint8)
    assert crop.std() > 50 > 1 > stripes.sample(to_crop, 96).std()


def test_blur_and_a_smudge_are_further_than_mild_compression(extractor, crops, features):
    smudged = crops.copy()
    smudged[:, 45:85, 30:96] = 128
    compressed = np.stack([cv2.imdecode(cv2.imencode(".jpg", crop)[1], cv2.IMREAD_COLOR) for crop in crops])
    blurred = np.stack([cv2.GaussianBlur(crop, (0, 0), 3) for crop in crops])
    few = np.random.default_rng(0).normal(size=(384, 8))  # so that 15 crops are enough
    mild, *defects = (
        frechet_distance(features @ few, extractor.extract(each) @ few)
        for each in (compressed, blurred, smudged)
    )
    assert min(defects) > 5 * mild > 0


def test_features_are_the_class_token_of_a_normalised_crop(extractor, crops, features):
    pixels = (crops[:1] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.inference_mode():
        expected = extractor.network.cpu()(torch.tensor(pixels).float().permute(0, 3, 1, 2)).pooler_output
    assert features[:1] == pytest.approx(expected.numpy(), abs=0.02)


def test_a_pickled_extractor_gives_the_same_rows_in_any_batches(extractor, crops, features, monkeypatch):
    monkeypatch.setattr("pipelines.metrics.feature_extractors._BATCH_SIZE", 2)
    sent = pickle.loads(pickle.dumps(extractor))
    assert sent.extract(crops[2::-1]) == pytest.approx(features[2::-1], abs=0.02)
    assert sent.extract(crops[:0]).shape == (0, 384)


def test_a_folder_serves_in_place_of_the_hub(files, extractor, crops, features, tmp_path, monkeypatch):
    for name, path in files.items():
        (tmp_path / name).symlink_to(path)
    monkeypatch.delattr(downloads, "hub_file")
    copy = load_dinov2(str(tmp_path))
    assert copy.name == extractor.name
    assert copy.extract(crops[:1]) == pytest.approx(features[:1], abs=0.02)


def test_a_folder_without_a_whole_model_is_refused(files, tmp_path):
    with pytest.raises(UnusableFile, match=r"config\.json: no such file"):
        load_dinov2(str(tmp_path))
    deeper = json.loads(files["config.json"].read_text()) | {"num_hidden_layers": 13}
    (tmp_path / "config.json").write_text(json.dumps(deeper))
    weights = tmp_path / "model.safetensors"
    weights.write_text("<html>")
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
