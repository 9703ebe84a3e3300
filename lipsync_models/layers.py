"""Convolution stacks, built from tables of layers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Conv:
    """A convolution, followed by `residuals` residual 3 x 3 ones. Pairs are (height, width)."""

    channels: int
    kernel: int | tuple[int, int] = 3
    stride: int | tuple[int, int] = 1
    padding: int | None = None
    """By default, what keeps the size at stride 1."""
    residuals: int = 0
    transposed: bool = False

    def module(self, inputs: int) -> nn.Module:
        height, width = (self.kernel, self.kernel) if isinstance(self.kernel, int) else self.kernel
        padding = ((height - 1) // 2, (width - 1) // 2) if self.padding is None else self.padding
        if self.transposed:
            extra = height % 2 if self.stride == 2 else 0  # so that the size doubles exactly
            return nn.ConvTranspose2d(inputs, self.channels, self.kernel, self.stride, padding, extra)
        return nn.Conv2d(inputs, self.channels, self.kernel, self.stride, padding)


Layers = tuple[Conv, ...]


class Block(nn.Module):
    """Convolution, BatchNorm, an optional residual connection, ReLU."""

    def __init__(self, inputs: int, layer: Conv, residual: bool = False) -> None:
        super().__init__()
        self.conv = layer.module(inputs)
        self.norm = nn.BatchNorm2d(layer.channels)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)  # the faster layout for convolutions
        y = self.norm(self.conv(x))
        return (y.add_(x) if self.residual else y).relu_()


def blocks(inputs: int, layers: Sequence[Conv]) -> nn.Sequential:
    stack = nn.Sequential()
    for layer in layers:
        stack.append(Block(inputs, layer))
        inputs = layer.channels
        stack.extend(Block(inputs, Conv(inputs), residual=True) for _ in range(layer.residuals))
    return stack


def lower_half(faces: Tensor) -> Tensor:
    return faces[..., faces.shape[-2] // 2 :, :]


def to_faces(crops: Tensor) -> Tensor:
    """(..., height, width, 3) bytes as the (..., 3, height, width) in 0..1 that networks take."""
    return crops.movedim(-1, -3) / 255
