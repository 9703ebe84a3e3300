"""A network under a DeepSpeed engine."""

from typing import Any

import deepspeed
import torch
from torch import Tensor, nn

from pipelines.training.batchnorm import share_batch_norms
from pipelines.training.task import Optimisation

# On a CPU DeepSpeed would compile this on first use, and then need a compiler on every node.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


class DeepSpeedLearner:
    def __init__(self, network: nn.Module, optimisation: Optimisation, samples_per_worker: int) -> None:
        share_batch_norms(network)
        self.network = network
        self._optimisation = optimisation
        self.optimiser = torch.optim.Adam(
            network.parameters(), optimisation.learning_rate, optimisation.betas, fused=True
        )
        config = {
            "train_micro_batch_size_per_gpu": samples_per_worker,
            "gradient_clipping": 0.0,  # DeepSpeed clips by default; the paper does not
            "zero_optimization": {"stage": 0},
        }
        self._engine, *_ = deepspeed.initialize(model=network, optimizer=self.optimiser, config=config)

    def __call__(self, *inputs: Tensor) -> Any:
        return self._engine(*inputs)

    def descend(self, loss: Tensor) -> None:
        self._engine.backward(loss)
        self._engine.step()

    def schedule(self, progress: float) -> float:
        """Set the learning rate for this share of training, and return it."""
        rate = self._optimisation.rate(progress)
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        return rate
