"""Loading the model that a REF names.

A REF is a run folder, a weight file, a URL of either, `models:/NAME@ALIAS` in the MLflow registry, or
`builtin:NAME` for weights that ship with lipsync.
"""

import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

from tqdm import tqdm

from lipsync_models import weights
from lipsync_models.wav2lip import authors
from pipelines import storage
from pipelines.errors import UnusableFile
from pipelines.model_store.identity import ModelIdentity

Kind = TypeVar("Kind", bound=weights.Network)

BUILT_IN = "builtin:lips"
BUILT_IN_OCCLUSION = "builtin:occlusion"
_SHIPPED = Path(weights.__file__).with_name("shipped")


@dataclass(frozen=True)
class LoadedModel(Generic[Kind]):
    """A network with the facts that identify it."""

    network: Kind
    digest: str
    """`sha256:` and the first 12 hex digits of its file's SHA-256."""
    version: str | None = None
    """The URI of its version, if it came from the registry."""
    lineage: frozenset[str] = frozenset()
    """The digests and run fingerprints of this model and of all that it was trained against or started from.

    A scorer that shares one of them with a model is not independent of that model.
    """

    @property
    def name(self) -> str:
        """The stored form of its identity. It never holds a path, because published videos carry it."""
        return ModelIdentity(self.digest, self.version).to_stored()


def weight_file(run: str, kind: str) -> str:
    """Return the location of a model's weights within a run folder."""
    return storage.join(run, f"{kind}.safetensors")


def load_model(reference: str, *classes: type[Kind]) -> LoadedModel[Kind]:
    """Load the model that a REF names. It is refused unless its network is of one of these classes."""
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
        found = weights.kind_of(type(network))
        needed = " or the ".join(map(weights.kind_of, classes))
        raise UnusableFile(
            shown_as, "the wrong kind of model", f"it holds the {found}; the {needed} is needed"
        )
    digest = f"sha256:{storage.digest(str(path))[:12]}"
    header = weights.read_header(path)
    # Only the Wav2Lip authors' checkpoints have no header.
    ancestors = f"{header.get('expert', '')} {header.get('lineage', '')}" if header else authors.LINEAGE_MARK
    lineage = lineage_in(f"{digest} {ancestors}")
    if authors.LINEAGE_MARK in lineage:
        _print_licence_once()
    return LoadedModel(network, digest, version, lineage)


@cache
def _print_licence_once() -> None:
    tqdm.write(f"note: {authors.LICENCE}", sys.stderr)


def lineage_in(text: str) -> frozenset[str]:
    """Return the lineage entries that a weight file's header, or a video's comment, mentions."""
    return frozenset(re.findall(rf"\b(?:(?:sha256|run):[0-9a-f]{{12,16}}|{authors.LINEAGE_MARK})\b", text))
