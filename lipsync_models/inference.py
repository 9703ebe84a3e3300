"""Running trained networks fast: folded norms, channels-last, and 16 bits where they are quicker."""

from copy import deepcopy
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from lipsync_models.generator import Generator
from lipsync_models.layers import Block

FAITHFUL_DB = 40

Network = TypeVar("Network", bound=nn.Module)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fastest_type(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.float16
    # Elsewhere bf16 is emulated, and slower than fp32.
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def folded(network: Network) -> Network:
    """A copy for inference, with each BatchNorm multiplied into its convolution."""
    network = deepcopy(network).eval().requires_grad_(False)
    for block in [module for module in network.modules() if isinstance(module, Block)]:
        block.conv = fuse_conv_bn_eval(block.conv, block.norm, block.conv.transposed)  # type: ignore
        block.norm = nn.Identity()  # type: ignore[assignment]
    return network


class FastGenerator:
    """Takes what a generator takes, on any device, and gives fp32 on its own."""

    def __init__(self, generator: Generator, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self._network = folded(generator).to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def __call__(self, faces: Tensor, references: Tensor, mels: Tensor, top: int = 0) -> Tensor:
        inputs = (x.to(self.device, self.dtype) for x in (faces, references, mels))
        return self._network(*inputs, top).float()


def decibels(picture: Tensor, truth: Tensor) -> float:
    """PSNR, of pictures in 0..1. What has overflowed gives NaN, which is above no limit."""
    return float(-10 * (picture.cpu() - truth.cpu()).square().mean().log10())
