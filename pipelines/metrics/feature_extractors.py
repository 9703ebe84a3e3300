"""Two networks through which to compare real faces with dubbed ones, by a Fréchet distance."""

import hashlib
import io
import json
from contextlib import redirect_stderr
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from lipsync_models.crops import CropSpec
from lipsync_models.inference import best_device
from pipelines import storage
from pipelines.errors import LipsyncError, UnusableFile, one_line
from pipelines.media.frame import Frame
from pipelines.model_store import downloads
from pipelines.utils import affine

DINOV2 = "facebook/dinov2-small"

_DINOV2_FILES = ("config.json", "model.safetensors")
_DINOV2_SIZES = {384: "small", 768: "base", 1024: "large", 1536: "giant"}
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_STANDARD_INCEPTION = "6726825d"  # its SHA-256 starts so, as the file's name says
_AT_ONCE = 16


class FeatureExtractor(Protocol):
    """A pickled one carries its weights, so a worker needs no files."""

    key: str
    """The figure's name in tables."""
    name: str
    """Which network and weights. Only figures of the same name can be compared."""
    dimensions: int

    def view(self, picture: Frame, to_crop: np.ndarray) -> np.ndarray:
        """What it looks at, as RGB bytes. `to_crop` maps the picture onto the default face crop."""

    def features(self, views: np.ndarray) -> np.ndarray:
        """A float32 row for each view."""


def load_dinov2(location: str | None = None) -> FeatureExtractor:
    """From the hub, or from a folder that has the model's config.json and model.safetensors."""
    advice = f"; copy its {' and '.join(_DINOV2_FILES)} into a folder, and name that in --dinov2"
    config, weights = (
        storage.join(location, name) if location else str(downloads.hub_file(DINOV2, name, advice))
        for name in _DINOV2_FILES
    )
    settings, content = storage.read_text(config), storage.read_bytes(weights)
    try:
        network = _dinov2(json.loads(settings), safetensors.torch.load(content))
    except Exception as error:  # json, safetensors and transformers each have their own
        raise UnusableFile(storage.parent(weights), "not a DINOv2 model", one_line(error)) from error
    width = network.config.hidden_size
    name = f"dinov2-{_DINOV2_SIZES.get(width, width)} sha256:{_digest(content)}"
    # Engines redraw only the lower face: this is from the nose to below the chin, in 9 x 9 patches.
    return _NetworkLens("fd_dinov2", name, width, _ClassToken(network), size=126, side=0.6, height=0.65)


def load_inception(weights: str | None = None) -> FeatureExtractor:
    """With the standard weights, fetched once, or with a copy of their file."""
    try:
        from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3, FeatureExtractorInceptionV3
    except (ImportError, RuntimeError) as error:  # the latter from a torchvision built for another torch
        raise LipsyncError(
            f"FID needs the fid extra: run `pip install '.[fid]'` in a clone ({one_line(error)})"
        ) from error
    location = weights or _fetch_inception(URL_INCEPTION_V3)
    content, tensors_only = storage.read_bytes(location), io.BytesIO()
    try:
        # The library would run any code in the file, so it gets a copy that has none.
        torch.save(torch.load(io.BytesIO(content), "cpu", weights_only=True), tensors_only)
        tensors_only.seek(0)
        network = FeatureExtractorInceptionV3("inception", ["2048"], tensors_only)
    except Exception as error:  # unpickling can raise anything
        raise UnusableFile(location, "not FID's Inception weights", f"get {URL_INCEPTION_V3}") from error
    digest = _digest(content)
    kind = "2015-12-05" if digest.startswith(_STANDARD_INCEPTION) else "with non-standard weights (not FID)"
    return _NetworkLens("fid", f"inception {kind} sha256:{digest}", 2048, _Pooled(network), size=299)


@dataclass(eq=False)
class _NetworkLens:
    key: str
    name: str
    dimensions: int
    network: nn.Module = field(repr=False)
    """From (views, 3, size, size) bytes to (views, dimensions)."""
    size: int
    side: float = 1.0
    height: float = 0.5
    """The view's side, and its centre from the top, as shares of the crop's side."""

    def view(self, picture: Frame, to_crop: np.ndarray) -> np.ndarray:
        crop = CropSpec().size
        centre = np.array([0.5, self.height]) * crop - 0.5
        from_crop = affine.square_view(centre, self.side * crop, 0, self.size)
        return picture.sample(affine.compose(from_crop, to_crop), self.size)

    def features(self, views: np.ndarray) -> np.ndarray:
        device = best_device()
        network, rows = self.network.to(device), np.empty((len(views), self.dimensions), np.float32)
        with torch.inference_mode():
            for start in range(0, len(views), _AT_ONCE):
                batch = torch.from_numpy(views[start : start + _AT_ONCE].copy()).to(device)
                rows[start : start + _AT_ONCE] = network(batch.permute(0, 3, 1, 2)).cpu().numpy()
        return rows

    def __getstate__(self) -> dict[str, Any]:
        self.network.cpu()  # whoever gets it may have no GPU
        return vars(self)


class _ClassToken(nn.Module):
    def __init__(self, dinov2: nn.Module) -> None:
        super().__init__()
        self.dinov2 = dinov2

    def forward(self, views: Tensor) -> Tensor:
        mean, deviation = torch.tensor([_IMAGENET_MEAN, _IMAGENET_DEVIATION]).to(views.device)[
            ..., None, None
        ]
        return self.dinov2((views / 255 - mean) / deviation).last_hidden_state[:, 0]


class _Pooled(nn.Module):
    def __init__(self, inception: nn.Module) -> None:
        super().__init__()
        self.inception = inception

    def forward(self, views: Tensor) -> Tensor:
        return self.inception(views)[0]


def _dinov2(settings: dict[str, Any], tensors: dict[str, Tensor]) -> Any:
    from transformers import Dinov2Config, Dinov2Model, logging

    logging.set_verbosity_error()
    with redirect_stderr(io.StringIO()):  # its progress bar, whose switch would hide the hub's too
        network, faults = Dinov2Model.from_pretrained(
            None,
            config=Dinov2Config.from_dict(settings),
            state_dict=tensors,
            dtype=torch.float32,
            # Left to choose, it may fetch kernels from the hub.
            use_kernels=False,
            attn_implementation="sdpa",
            # It fills in at random whatever the file lacks.
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    if any(faults.values()):
        raise LipsyncError("its weights do not fit its config.json")
    return network


def _fetch_inception(url: str) -> str:
    """Download the standard weights to where torch-fidelity itself keeps them, and return their path."""
    cache, name = storage.join(torch.hub.get_dir(), "checkpoints"), url.rpartition("/")[2]
    download = partial(downloads.download_url, url)
    advice = f"get {url} for --inception"
    file = downloads.ModelFile(name, "FID's Inception weights", _STANDARD_INCEPTION, download, advice)
    downloads.load_cached(file, cache)
    return storage.join(cache, name)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
