"""RetinaFace's weights: the release of `retinaface-pytorch`, fetched once and checked, or a user's own."""

import hashlib
import posixpath
import sys
import zipfile
from dataclasses import dataclass, field
from io import BytesIO

import torch
from torch import Tensor

from lipsync_models.torch_files import BadWeights, read_tensors
from pipelines import storage
from pipelines.errors import LipsyncError, UnusableFile, one_line
from pipelines.faces.model_files import from_folder_or_cache
from pipelines.utils.scratch import scratch_folder

RELEASE = "retinaface_resnet50_2020-07-20-f168fae3c.zip"
OWN = "retinaface.pth"
URL = f"https://github.com/ternaus/retinaface/releases/download/0.01/{RELEASE}"
_SHA256 = "f168fae3ce6d6d3af69dd712049bfe857d3bc1422f715ac8ddfdf552ed7070ef"


@dataclass(frozen=True)
class WeightFile:
    location: str
    content: bytes = field(repr=False)

    def tensors(self) -> dict[str, Tensor]:
        content = self.content
        if self.location.endswith(RELEASE):
            with zipfile.ZipFile(BytesIO(content)) as archive:
                content = archive.read(archive.infolist()[0])
        with scratch_folder() as scratch:
            (scratch / OWN).write_bytes(content)
            try:
                return read_tensors(scratch / OWN)
            except BadWeights as error:
                raise self.refusal(str(error)) from error

    def refusal(self, cause: str) -> UnusableFile:
        return UnusableFile(self.location, "not RetinaFace's weights", f"{cause}; remove it, and get {URL}")

    def save(self, folder: str) -> None:
        storage.write_bytes(storage.join(folder, posixpath.basename(self.location)), self.content)


def load_weight_file(folder: str | None = None) -> WeightFile:
    return from_folder_or_cache(folder, _read, _fetch)


def _read(folder: str) -> WeightFile:
    if storage.exists(own := storage.join(folder, OWN)):
        return WeightFile(own, storage.read_bytes(own))
    if not storage.exists(location := storage.join(folder, RELEASE)):
        advice = f"`lipsync face-models FOLDER --detector retinaface` saves it, or get {URL}"
        raise UnusableFile(location, "no such file", advice)
    file = WeightFile(location, storage.read_bytes(location))
    if hashlib.sha256(file.content).hexdigest() != _SHA256:
        raise file.refusal("its SHA-256 differs")
    return file


def _fetch(folder: str) -> None:
    print(f"Fetching RetinaFace's weights (about 100 MB, once) into {folder}", file=sys.stderr)
    with storage.publishing(storage.join(folder, RELEASE)) as draft:
        try:
            torch.hub.download_url_to_file(URL, str(draft), _SHA256, progress=False)
        except Exception as error:  # urllib, http and torch each have their own
            raise LipsyncError(
                f"cannot fetch RetinaFace's weights ({one_line(error)}); get {URL} and put it in {folder}"
            ) from error
