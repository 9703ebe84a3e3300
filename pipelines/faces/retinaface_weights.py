"""RetinaFace's weight file: the release of `retinaface-pytorch`, fetched once and checked, or a user's own.

Unlike `retinaface`, this module can be imported without the `retinaface` extra.
"""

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

RELEASE_FILE = "retinaface_resnet50_2020-07-20-f168fae3c.zip"
USER_FILE = "retinaface.pth"
URL = f"https://github.com/ternaus/retinaface/releases/download/0.01/{RELEASE_FILE}"
_SHA256 = "f168fae3ce6d6d3af69dd712049bfe857d3bc1422f715ac8ddfdf552ed7070ef"


@dataclass(frozen=True)
class RetinaFaceWeights:
    """The bytes of the released archive or of a user's file, and where they came from."""

    location: str
    content: bytes = field(repr=False)

    def tensors(self) -> dict[str, Tensor]:
        """Return the state dict, without running any code that the file may hold."""
        content = self.content
        if self.location.endswith(RELEASE_FILE):
            with zipfile.ZipFile(BytesIO(content)) as archive:
                content = archive.read(archive.infolist()[0])
        with scratch_folder() as scratch:
            (scratch / USER_FILE).write_bytes(content)
            try:
                return read_tensors(scratch / USER_FILE)
            except BadWeights as error:
                raise self.unusable(str(error)) from error

    def unusable(self, cause: str) -> UnusableFile:
        """Return the error that refuses this file, and says where to get the right one."""
        return UnusableFile(self.location, "not RetinaFace's weights", f"{cause}; remove it, and get {URL}")

    def save(self, folder: str) -> None:
        """Write the file into a folder, under the name that it had."""
        storage.write_bytes(storage.join(folder, posixpath.basename(self.location)), self.content)


def load_retinaface_weights(folder: str | None = None) -> RetinaFaceWeights:
    """Load the user's own `retinaface.pth` if the models' folder has one, and otherwise the release."""
    place = downloads.saved_folder(folder) or downloads.cache_folder()
    user_file = storage.join(place, USER_FILE)
    if storage.exists(user_file):
        return RetinaFaceWeights(user_file, storage.read_bytes(user_file))
    advice = f"run `lipsync face-models FOLDER --detector retinaface`, or get {URL} and put it in {place}"
    download = partial(downloads.download_url, URL)
    release = downloads.ModelFile(
        RELEASE_FILE, "RetinaFace's weights", _SHA256, download, advice, download_size="about 100 MB"
    )
    return RetinaFaceWeights(storage.join(place, RELEASE_FILE), downloads.load_model_file(release, folder))
