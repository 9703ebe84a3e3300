"""RetinaFace's weights: the release of `retinaface-pytorch`, fetched once and checked, or a user's own."""

import posixpath
import zipfile
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO

from torch import Tensor

from lipsync_models.torch_files import BadWeights, read_tensors
from pipelines import storage
from pipelines.errors import UnusableFile
from pipelines.model_store import downloads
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
    """Load the user's own `retinaface.pth` if the models' folder has one, and otherwise the release."""
    place = downloads.saved_folder(folder) or downloads.cache_folder()
    own = storage.join(place, OWN)
    if storage.exists(own):
        return WeightFile(own, storage.read_bytes(own))
    advice = f"run `lipsync face-models FOLDER --detector retinaface`, or get {URL} and put it in {place}"
    download = partial(downloads.download_url, URL)
    release = downloads.ModelFile(RELEASE, "RetinaFace's weights", _SHA256, download, advice)
    return WeightFile(storage.join(place, RELEASE), downloads.load_model_file(release, folder))
