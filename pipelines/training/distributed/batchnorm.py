"""BatchNorm over the batch of all workers together."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import batch_norm


def share_batch_norms(network: nn.Module) -> None:
    """Make a network's BatchNorm layers use the statistics of all workers, in place."""
    if next(network.parameters()).is_cuda:
        nn.SyncBatchNorm.convert_sync_batchnorm(network)
        return
    for module in network.modules():
        if type(module) is nn.BatchNorm2d:
            module.__class__ = SharedBatchNorm  # keeps its parameters, and their names


class SharedBatchNorm(nn.BatchNorm2d):
    """A SyncBatchNorm for CPUs, where torch has none. Every worker must bring a batch of the same size.

    Each sample is summed alone, and the samples are added in double precision, so the statistics do not
    depend on how the batch is divided. A lone worker uses it too: torch's own rounds differently, and the
    ReLUs that this tips over move some gradients by 1e-4.
    """

    def forward(self, x: Tensor) -> Tensor:
        """Normalise a (batch, channels, height, width) tensor."""
        if not self.training:
            return super().forward(x)
        assert self.running_mean is not None and self.running_var is not None
        assert self.momentum is not None and self.num_batches_tracked is not None
        x = x.to(self.running_mean.dtype)  # autocast's bf16 is too coarse for statistics
        count = x.numel() // x.shape[1]
        with torch.no_grad():
            sums = torch.stack([x.sum(dim=(2, 3)), (x * x).sum(dim=(2, 3))]).double().sum(dim=1)
            mean, mean_square = mean_over_workers(sums / count)
            variance = (mean_square - mean**2).clamp(min=0).to(x.dtype)
            mean = mean.to(x.dtype)
            count *= dist.get_world_size()
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
            self.num_batches_tracked += 1
        return _Normalise.apply(x, self.weight, self.bias, mean, variance, self.eps)


class _Normalise(torch.autograd.Function):
    """Normalises with given statistics, and backpropagates through them as statistics of all workers."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, variance)
        ctx.eps = eps
        return batch_norm(x, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, variance = ctx.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        # First treat the statistics as constants. Then subtract what all workers' losses send through them.
        x_grad, weight_grad, bias_grad = torch.ops.aten.native_batch_norm_backward(
            gradient, x, weight, mean, variance, None, None, False, ctx.eps, [True, True, True]
        )
        shared = mean_over_workers(torch.stack([weight_grad, bias_grad])) / (x.numel() // x.shape[1])
        slope, offset = shared * weight * torch.rsqrt(variance + ctx.eps)
        x_grad -= batch_norm(x, mean, variance, slope, offset, eps=ctx.eps)
        return x_grad, weight_grad, bias_grad, None, None, None


def mean_over_workers(values: Tensor) -> Tensor:
    """Return the elementwise mean of every worker's tensor. All workers must call this together."""
    if dist.get_world_size() == 1:
        return values
    total = values.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total / dist.get_world_size()
