"""Adam, AdamW and RMSprop, through PyTorch's functions. Its classes import a compiler, which takes a second."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from nodewise.recipes.settings import TrainingSettings


class Optimizer:
    """All settings but the recipe's are PyTorch's defaults."""

    def __init__(self, network: nn.Module, settings: TrainingSettings) -> None:
        self.parameters, self.settings = list(network.parameters()), settings
        self.means, self.squares = ([torch.zeros_like(each) for each in self.parameters] for _ in range(2))
        self.steps = [torch.zeros((), device=each.device) for each in self.parameters]

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.means, *self.squares, *self.steps]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Update the parameters that have a gradient, and clear it."""
        rows = zip(self.parameters, self.means, self.squares, self.steps, strict=True)
        used = [(each, each.grad, *state) for each, *state in rows if each.grad is not None]
        parameters, gradients, means, squares, steps = map(list, zip(*used, strict=True))
        kind, decay = self.settings.optimizer, self.settings.weight_decay
        if kind == "rmsprop":
            rmsprop(
                parameters, gradients, squares, [], [], steps,
                lr=learning_rate, weight_decay=decay, alpha=0.99, eps=1e-8, momentum=0, centered=False,
            )  # fmt: skip
        else:
            adam(
                parameters, gradients, means, squares, [], steps, fused=True, decoupled_weight_decay=kind == "adamw",
                lr=learning_rate, weight_decay=decay, beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False,
            )  # fmt: skip
        for parameter in parameters:
            parameter.grad = None
