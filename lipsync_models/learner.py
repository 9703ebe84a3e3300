"""What a training step needs of the training loop.

Each model's step is a plain function of learners and a batch. It returns its loss terms, whose names
become metric names. So the steps need only torch, and know nothing of DeepSpeed or Ray.
"""

from typing import Any, Protocol

from torch import Tensor


class Learner(Protocol):
    """A network together with the optimiser that updates it."""

    network: Any

    def __call__(self, *inputs: Tensor) -> Any:
        """Run the network's forward pass for training."""

    def backward_and_step(self, loss: Tensor) -> None:
        """Backpropagate a loss, and update the weights unless gradients are still being accumulated."""
