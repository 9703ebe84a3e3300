"""Weight files: safetensors whose header says which network they are and what it expects."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open

from lipsync_models import authors
from lipsync_models.discriminator import Discriminator, DiscriminatorConfig
from lipsync_models.expert import Expert, ExpertConfig
from lipsync_models.generator import Generator, GeneratorConfig
from lipsync_models.lips import Lips, LipsConfig
from lipsync_models.obamanet import ObamaNet, ObamaNetConfig
from lipsync_models.occlusion import OcclusionConfig, OcclusionNet
from lipsync_models.reader import Reader, ReaderConfig
from lipsync_models.speech_encoder import KNOWN_FEATURES
from lipsync_models.torch_files import BadWeights, read_tensors

FORMAT, VERSION = "lipsync-weights", 1
_MISDESCRIBED = "its tensors do not match its description"

Network = Expert | Generator | Discriminator | Lips | ObamaNet | OcclusionNet | Reader
KINDS: dict[str, tuple[Any, TypeAdapter[Any]]] = {
    "expert": (Expert, TypeAdapter(ExpertConfig)),
    "generator": (Generator, TypeAdapter(GeneratorConfig)),
    "discriminator": (Discriminator, TypeAdapter(DiscriminatorConfig)),
    "lips": (Lips, TypeAdapter(LipsConfig)),
    "obamanet": (ObamaNet, TypeAdapter(ObamaNetConfig)),
    "occlusion": (OcclusionNet, TypeAdapter(OcclusionConfig)),
    "voice": (Reader, TypeAdapter(ReaderConfig)),
}


def kind_of(cls: type) -> str:
    return next(kind for kind, (known, _) in KINDS.items() if known is cls)


def serialise(network: Network, **provenance: str) -> bytes:
    kind = kind_of(type(network))
    header = {
        **provenance,
        "format": FORMAT,
        "version": str(VERSION),
        "kind": kind,
        "config": KINDS[kind][1].dump_json(network.config).decode(),
    }
    tensors = {
        name: tensor.detach().to("cpu", copy=True).contiguous()
        for name, tensor in network.state_dict().items()
    }
    return safetensors.torch.save(tensors, header)


def header_of(path: Path) -> dict[str, str]:
    """Empty unless lipsync wrote the file."""
    with suppress(SafetensorError), safe_open(path, "pt") as file:
        if (header := file.metadata() or {}).get("format") == FORMAT:
            return header
    return {}


def header_in(content: bytes) -> dict[str, str]:
    """The library reads one only from a file."""
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]


def load(path: Path) -> Network:
    """The network in a weight file, ours or the Wav2Lip authors', in eval mode. Nothing in it is run."""
    tensors, header = read_tensors(path), header_of(path)
    network: Any = _described(header, tensors) if header else authors.network_in(tensors)
    return network.float().to(memory_format=torch.channels_last).eval()


def _described(header: dict[str, str], tensors: dict[str, torch.Tensor]) -> Network:
    if header.get("version") != str(VERSION) or header.get("kind") not in KINDS:
        raise BadWeights(f"it holds a version {header.get('version')} {header.get('kind')}; upgrade lipsync")
    cls, adapter = KINDS[header["kind"]]
    try:
        config = adapter.validate_json(header.get("config", ""))
    except ValidationError as error:
        raise BadWeights(_MISDESCRIBED) from error
    _require_known_features(config)
    try:
        with torch.device("meta"):  # a header must not get to allocate what the file does not hold
            network = cls(config)
        network.load_state_dict(tensors, assign=True)
    except (ValueError, RuntimeError) as error:
        raise BadWeights(_MISDESCRIBED) from error
    return network


def _require_known_features(config: Any) -> None:
    usual = getattr(type(config), "audio_features", None)
    known = KNOWN_FEATURES if isinstance(config, LipsConfig) else [usual]
    if getattr(config, "audio_features", None) not in known:
        raise BadWeights(f"it needs the audio features {config.audio_features!r}; upgrade lipsync")
