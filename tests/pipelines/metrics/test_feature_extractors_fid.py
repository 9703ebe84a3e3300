"""With random weights in the layout of the standard file, which not every machine can fetch."""

import hashlib
import pickle
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
import torch

from lipsync_models.frechet import frechet_distance
from pipelines.errors import LipsyncError, UnusableFile
from pipelines.metrics import feature_extractors
from pipelines.metrics.feature_extractors import load_inception
from pipelines.utils import affine
from tests.support import picture

pytestmark = pytest.mark.extras


@pytest.fixture(scope="module")
def library():
    import torch_fidelity  # not at the top: this file is collected where the extra is missing

    return torch_fidelity


@pytest.fixture(scope="module")
def weights(library, tmp_path_factory):
    torch.manual_seed(0)
    with mock.patch("torch.load"), mock.patch("torch.nn.Module.load_state_dict"):
        network = library.FeatureExtractorInceptionV3("random", ["2048"], "no file")
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)  # by default the image fades on its way through
    path = tmp_path_factory.mktemp("inception") / "weights.pth"
    torch.save(network.state_dict(), path, _use_new_zipfile_serialization=False)
    return path


@pytest.fixture(scope="module")
def extractor(weights):
    return load_inception(str(weights))


@pytest.fixture(scope="module")
def crops(talker):
    real = np.stack([cv2.resize(frame[110:260, 85:235], (299, 299)) for frame in talker[::10]])
    return {
        "real": real,
        "compressed": np.stack([cv2.imdecode(cv2.imencode(".jpg", v)[1], cv2.IMREAD_COLOR) for v in real]),
        "blurred": np.stack([cv2.GaussianBlur(crop, (0, 0), 4) for crop in real]),
    }


@pytest.fixture(scope="module")
def features(extractor, crops):
    return {name: extractor.extract(each) for name, each in crops.items()}


@pytest.fixture
def published(library, weights, tmp_path, monkeypatch):
    """The library's address leads to the random weights, and its cache is empty."""
    path = tmp_path / "published.pth"
    path.symlink_to(weights)
    monkeypatch.setattr(library.feature_extractor_inceptionv3, "URL_INCEPTION_V3", path.as_uri())
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    return path


def test_the_metric_is_the_librarys_own(library, weights, crops, features):
    class Crops(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index].permute(2, 0, 1)

    theirs = library.calculate_metrics(
        input1=Crops(torch.from_numpy(crops["real"])),
        input2=Crops(torch.from_numpy(crops["blurred"])),
        fid=True,
        feature_extractor_weights_path=str(weights),
        cuda=False,
        save_cpu_ram=True,
        verbose=False,
    )
    ours = frechet_distance(*(repeated(features[name], 257) for name in ("real", "blurred")))
    assert ours == pytest.approx(theirs["frechet_inception_distance"], rel=1e-3)


def repeated(rows, times):
    """More rows than features, with the same mean and the same unbiased covariance."""
    count, mean = len(rows), rows.mean(axis=0, dtype=float)
    return np.tile(mean + (rows - mean) * np.sqrt((count * times - 1) / (count - 1) / times), (times, 1))


def test_blur_is_further_than_mild_compression(features):
    few = np.random.default_rng(0).normal(size=(2048, 4))
    mild, blur = (
        frechet_distance(features["real"] @ few, features[n] @ few) for n in ("compressed", "blurred")
    )
    assert blur > 5 * mild > 0


def test_the_crop_is_the_whole_face_crop_at_the_networks_size(extractor):
    luma = np.random.default_rng(0).integers(0, 256, (400, 400), np.uint8)
    to_crop = affine.compose(affine.resizing(96 / 299, 96 / 299), affine.translation(-20, -50))
    assert np.array_equal(extractor.crop(picture(luma), to_crop)[..., 0], luma[50:349, 20:319])


def test_a_pickled_extractor_gives_the_same_rows(extractor, crops, features):
    rows = pickle.loads(pickle.dumps(extractor)).extract(crops["real"][:1])
    assert (rows.shape, rows.dtype) == ((1, extractor.dimensions), np.float32)
    assert rows == pytest.approx(features["real"][:1], abs=1e-3)


def test_other_weights_are_not_passed_off_as_the_standard_ones(extractor):
    assert extractor.key == "fid"
    assert "non-standard weights (not FID)" in extractor.name


def test_the_standard_weights_are_fetched_once(published, monkeypatch):
    digest = hashlib.sha256(published.read_bytes()).hexdigest()
    monkeypatch.setattr(feature_extractors, "_INCEPTION_SHA256_PREFIX", digest[:8])
    fetched = load_inception()
    published.unlink()
    assert fetched.name == load_inception().name == f"inception 2015-12-05 sha256:{digest[:12]}"


def test_a_wrong_or_failed_download_says_where_to_get_the_file(published, tmp_path):
    with pytest.raises(LipsyncError, match=f"cannot fetch .*SHA-256 differs.*; get {published.as_uri()}"):
        load_inception()
    published.unlink()
    with pytest.raises(LipsyncError, match=f"cannot fetch .*; get {published.as_uri()}"):
        load_inception()
    assert not list((tmp_path / "torch/hub/checkpoints").glob("*"))


def test_other_files_are_refused_and_their_code_is_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for content in ({"fc.bias": torch.zeros(3)}, Touch()):
        torch.save(content, tmp_path / "other.pth")
        with pytest.raises(UnusableFile, match="not FID's Inception weights"):
            load_inception(str(tmp_path / "other.pth"))
    assert not (tmp_path / "ran").exists()
