"""Chung and Zisserman's SyncNet, and the distances that LSE-D and LSE-C are read from."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lipsync_models import mfcc
from lipsync_models.audio import SAMPLES_PER_FRAME
from lipsync_models.layers import Block, Conv
from lipsync_models.torch_files import BadWeights, read_tensors

PUBLISHED_SHA256 = "961e8696f888fce4f3f3a6c3d5b3267cf5b343100b238e79b2659bff2c605442"
"""Of `syncnet_v2.model`."""

SIZE, WINDOW, FURTHEST_SHIFT = 224, 5, 15
FEWEST_FRAMES = WINDOW + FURTHEST_SHIFT + 1
"""With fewer, the furthest shifts would meet nothing but padding."""

_COLUMNS_PER_FRAME = SAMPLES_PER_FRAME // mfcc.HOP
_WINDOWS_AT_ONCE = 16
_EMBEDDING = 1024

# By their places in the published file's stacks. A convolution's BatchNorm has the next place.
_FACE_LAYERS: dict[int, Conv | nn.MaxPool2d] = {
    0: Conv(96, 7, stride=2, padding=0),
    3: nn.MaxPool2d(3, stride=2),
    4: Conv(256, 5, stride=2, padding=1),
    7: nn.MaxPool2d(3, stride=2, padding=1),
    8: Conv(256),
    11: Conv(256),
    14: Conv(256),
    17: nn.MaxPool2d(3, stride=2),
    18: Conv(512, 6, padding=0),
}
_SOUND_LAYERS: dict[int, Conv | nn.MaxPool2d] = {
    0: Conv(64),
    4: Conv(192),
    7: nn.MaxPool2d(3, stride=(1, 2)),
    8: Conv(384),
    11: Conv(256),
    14: Conv(256),
    17: nn.MaxPool2d(3, stride=2),
    18: Conv(512, (5, 4), padding=0),
}


class _Encoder(nn.Sequential):
    def __init__(self, inputs: int, layers: dict[int, Conv | nn.MaxPool2d], stream: str) -> None:
        super().__init__()
        self.published_names: dict[nn.Module, str] = {}
        for place, layer in layers.items():
            if isinstance(layer, Conv):
                self._add_block(Block(inputs, layer), f"netcnn{stream}", place)
                inputs = layer.channels
            else:
                self.append(layer)
        self._add_block(Block(inputs, Conv(inputs, 1)), f"netfc{stream}", 0)
        self.extend([nn.Flatten(), nn.Linear(inputs, _EMBEDDING)])
        self.published_names[self[-1]] = f"netfc{stream}.3"

    def _add_block(self, block: Block, stack: str, place: int) -> None:
        self.append(block)
        self.published_names |= {block.conv: f"{stack}.{place}", block.norm: f"{stack}.{place + 1}"}


class SyncNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Only the first of the published 3D convolutions spans time, and it spans the whole window.
        # So frames can be channels, and every layer 2D, which is faster.
        self.faces = _Encoder(3 * WINDOW, _FACE_LAYERS, "lip")
        self.sounds = _Encoder(1, _SOUND_LAYERS, "aud")

    def forward(self, faces: Tensor, cepstra: Tensor) -> tuple[Tensor, Tensor]:
        """Embeddings of (windows, 224, 224, BGR, 5) bytes and of (windows, 13, 20) MFCCs."""
        device = next(self.parameters()).device
        seen = self.faces(faces.to(device).flatten(3).movedim(3, 1).float())
        return seen, self.sounds(cepstra.to(device)[:, None])

    def published_names(self) -> Iterator[tuple[nn.Module, str]]:
        for encoder in (self.faces, self.sounds):
            yield from encoder.published_names.items()


class Comparison:
    """A face, shown a frame at a time, against its sound. Only embeddings pile up."""

    def __init__(self, network: nn.Module, speech: np.ndarray) -> None:
        self._network, self._cepstra = network, torch.from_numpy(mfcc.mfcc(speech))
        self._frames, self._frames_heard = 0, len(speech) // SAMPLES_PER_FRAME
        self._waiting: list[np.ndarray] = []
        self._embeddings: list[tuple[Tensor, Tensor]] = []

    def show(self, bgr: np.ndarray) -> None:
        """The next (224, 224, 3) frame at 25 fps. Those after the end of the sound do not count."""
        if self._frames < self._frames_heard:
            self._frames += 1
            self._waiting.append(bgr)
            if len(self._waiting) == WINDOW + _WINDOWS_AT_ONCE:
                self._embed()

    def distances(self) -> np.ndarray | None:
        """The mean distance if the sound is taken to be -15..15 frames late. None if there is too little."""
        if self._frames < FEWEST_FRAMES:
            return None
        self._embed()
        seen, heard = (torch.cat(each) for each in zip(*self._embeddings, strict=True))
        shifted = functional.pad(heard, (0, 0, FURTHEST_SHIFT, FURTHEST_SHIFT)).unfold(0, len(seen), 1)
        return np.array([functional.pairwise_distance(seen, sound.T).mean().item() for sound in shifted])

    @torch.inference_mode()
    def _embed(self) -> None:
        count = len(self._waiting) - WINDOW  # as published, the last window is left out
        if count:
            faces = torch.from_numpy(np.stack(self._waiting)).unfold(0, WINDOW, 1)
            cepstra = self._cepstra.unfold(0, WINDOW * _COLUMNS_PER_FRAME, _COLUMNS_PER_FRAME)
            first = self._frames - len(self._waiting)
            seen, heard = self._network(faces[:count], cepstra[first : first + count])
            self._embeddings.append((seen.cpu(), heard.cpu()))
            del self._waiting[:count]


def load(path: Path) -> SyncNet:
    """The network in a file laid out like `syncnet_v2.model`, in eval mode. Nothing in the file is run."""
    published = read_tensors(path)
    with torch.device("meta"):
        network = SyncNet()
    for layer, prefix in network.published_names():
        tensors = {}
        for name, blank in layer.state_dict().items():
            if name == "num_batches_tracked":  # the file is older than this counter
                tensors[name] = torch.tensor(0)
                continue
            found = published.get(f"{prefix}.{name}")
            if found is None or found.numel() != blank.numel():
                raise BadWeights(f"it holds another network: {prefix}.{name} is missing or of another size")
            tensors[name] = found.float().reshape(blank.shape)
        layer.load_state_dict(tensors, assign=True)
    return network.to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
