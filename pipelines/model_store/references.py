"""Loading the model that a REF names: a run folder, a weight file, a URL, a registry entry or ours."""

import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

from tqdm import tqdm

from lipsync_models import authors, weights
from pipelines import storage
from pipelines.errors import UnusableFile
from pipelines.model_store.identity import ModelIdentity

Kind = TypeVar("Kind", bound=weights.Network)

BUILT_IN, BUILT_IN_OCCLUSION = "builtin:lips", "builtin:occlusion"
_SHIPPED = Path(weights.__file__).with_name("shipped")


@dataclass(frozen=True)
class LoadedModel(Generic[Kind]):
    network: Kind
    digest: str
    """Of its file."""
    version: str | None = None
    """Its URI, if it came from the registry."""
    lineage: frozenset[str] = frozenset()
    """Marks of this file, of its run and of all that taught it. Models that share one are not independent."""

    @property
    def name(self) -> str:
        """Never a path: outputs carry it."""
        return ModelIdentity(self.digest, self.version).to_stored()


def weight_file(run: str, kind: str) -> str:
    return storage.join(run, f"{kind}.safetensors")


def load_model(reference: str, *classes: type[Kind]) -> LoadedModel[Kind]:
    """The model that a reference names, which must be of one of these classes."""
    if reference in (BUILT_IN, BUILT_IN_OCCLUSION):
        return _read(Path(weight_file(str(_SHIPPED), reference.removeprefix("builtin:"))), classes, reference)
    if reference.startswith("models:/"):
        from pipelines.model_store import registry  # MLflow takes seconds to import

        with registry.registered_weights(reference) as (path, version):
            return _read(path, classes, reference, version)
    location = reference
    if storage.is_folder(reference):
        # The other kinds come last, so that a run of the wrong one is named as such.
        files = [weight_file(reference, kind) for kind in (*map(weights.kind_of, classes), *weights.KINDS)]
        location = next(filter(storage.exists, files), files[0])
    with storage.local_copy(location) as path:
        return _read(path, classes, location)


def _read(
    path: Path, classes: tuple[type[Kind], ...], shown_as: str, version: str | None = None
) -> LoadedModel[Kind]:
    try:
        network = weights.load(path)
    except weights.BadWeights as error:
        raise UnusableFile(shown_as, "not a usable model", str(error)) from error
    if not isinstance(network, classes):
        found, needed = weights.kind_of(type(network)), " or the ".join(map(weights.kind_of, classes))
        raise UnusableFile(
            shown_as, "the wrong kind of model", f"it holds the {found}; the {needed} is needed"
        )
    digest, header = f"sha256:{storage.digest(str(path))[:12]}", weights.header_of(path)
    forebears = f"{header.get('expert', '')} {header.get('lineage', '')}" if header else authors.MARK
    if authors.MARK in (lineage := lineage_in(f"{digest} {forebears}")):
        _tell_licence()
    return LoadedModel(network, digest, version, lineage)


@cache
def _tell_licence() -> None:
    tqdm.write(f"note: {authors.LICENCE}", sys.stderr)


def lineage_in(text: str) -> frozenset[str]:
    return frozenset(re.findall(rf"\b(?:(?:sha256|run):[0-9a-f]{{12,16}}|{authors.MARK})\b", text))
