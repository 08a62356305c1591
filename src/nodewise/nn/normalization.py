"""The step between two layers."""

from typing import Literal

import torch
from torch import Tensor, nn

from nodewise import ops
from nodewise.errors import InputError


class NormActivateDropout(nn.Module):
    """Batch norm, layer norm or none; then ReLU or ELU; then dropout, in one pass over x."""

    running_mean: Tensor
    running_variance: Tensor

    def __init__(
        self,
        width: int,
        norm: Literal["batch", "layer", "none"] = "batch",
        activation: Literal["relu", "elu"] = "relu",
        dropout: float = 0.0,
    ) -> None:
        if norm not in ("batch", "layer", "none") or activation not in ("relu", "elu"):
            raise InputError(f"The norm is batch, layer or none, and the activation relu or elu: {norm}, {activation}.")
        super().__init__()
        self.norm, self.activation, self.dropout = norm, activation, dropout
        self.scale = None if norm == "none" else nn.Parameter(torch.ones(width))
        self.shift = None if norm == "none" else nn.Parameter(torch.zeros(width))
        if norm == "batch":
            self.register_buffer("running_mean", torch.zeros(width))
            self.register_buffer("running_variance", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.deferred(x).tensor

    def deferred(self, x: Tensor) -> ops.Activated:
        """The result in a form that the next layer can fuse with its products."""
        norm: ops.BatchStatistics | Literal["layer"] | None = "layer" if self.norm == "layer" else None
        if self.norm == "batch":
            norm = ops.BatchStatistics(self.running_mean, self.running_variance, self.training)
        rate = self.dropout if self.training else 0
        return ops.norm_activate_dropout(x, norm, self.scale, self.shift, self.activation, rate)
