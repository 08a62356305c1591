"""Norm, activation and dropout as one operation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nodewise.errors import InputError
from nodewise.kernels import normalization as kernels
from nodewise.kernels import rectified
from nodewise.kernels.memory import reading
from nodewise.ops.checks import check_matrix, check_products, check_rate

Activation = Literal["relu", "elu", "none"]

_SLOPES = {"relu": np.float32(0), "elu": None, "none": np.float32(1)}
_MOMENTUM = 0.1
_SAMPLED_ROWS = 64


class BatchStatistics(NamedTuple):
    """Batch norm's running figures. While `training`, the batch's own are used, and these follow them."""

    mean: Tensor
    variance: Tensor
    training: bool


def next_seed() -> int:
    """A seed for a kernel's random draws. It comes from PyTorch's generator, so `torch.manual_seed` governs it."""
    return int(torch.randint(2**31, ()))


@dataclass(frozen=True, eq=False)
class Activated:
    """dropout(activation(norm(x))), not yet computed, so that a product can fuse with it. `tensor` computes it."""

    x: Tensor
    scale: Tensor | None
    shift: Tensor | None
    how: kernels.Transform
    inverse_deviation: np.ndarray
    fitted_to_batch: bool

    @property
    def shape(self) -> torch.Size:
        return self.x.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.x.dtype

    @cached_property
    def tensor(self) -> Tensor:
        return _Transform.apply(self.x, self.scale, self.shift, self)

    @cached_property
    def density(self) -> float:
        """The share of elements that a product must read, from a sample of the rows."""
        if self.how.slope != 0:
            return 1.0
        sample = kernels.transform(self.x[:: max(1, len(self.x) // _SAMPLED_ROWS)], self.how)
        return int(sample.count_nonzero()) / max(1, sample.numel())

    def products(self, weights: Sequence[Tensor], rows: Sequence[int]) -> list[Tensor]:
        """`tensor[:n] @ W` for each W and n, after a ReLU, without reading its zeros or storing it."""
        if self.how.slope != 0:
            raise InputError("Only a ReLU fuses with products. Use `project`, which takes any activation.")
        check_products(self.shape, weights, rows)
        return list(_FusedProducts.apply(self.x, self.scale, self.shift, self, rows, *weights))


def norm_activate_dropout(
    x: Tensor,
    norm: BatchStatistics | Literal["layer"] | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    activation: Activation = "relu",
    rate: float = 0.0,
) -> Activated:
    """dropout(activation(norm(x) · scale + shift)). Statistics and parameters are float32 whatever x is."""
    check_matrix(x, "x")
    check_rate(rate)
    if activation not in _SLOPES or not (isinstance(norm, BatchStatistics) or norm in ("layer", None)):
        raise InputError("The norm is BatchStatistics, 'layer' or None, and the activation 'relu', 'elu' or 'none'.")
    for vector in (scale, shift, *(norm[:2] if isinstance(norm, BatchStatistics) else ())):
        if vector is not None and (vector.shape != x.shape[1:] or vector.dtype != torch.float32):
            raise InputError(f"x has {x.shape[1]} columns, so the norm needs as many float32 values: {vector.shape}.")
    zeros = np.zeros(x.shape[1], np.float32)
    centre, inverse = _batch_moments(x.detach(), norm) if isinstance(norm, BatchStatistics) else (zeros, zeros + 1)
    how = kernels.Transform(
        centre=reading(centre),
        scale=reading(inverse if scale is None else inverse * reading(scale)),
        shift=reading(zeros if shift is None else reading(shift).copy()),
        by_row=norm == "layer",
        slope=_SLOPES[activation],
        dropout=np.float32(rate),
        seed=next_seed() if rate else 0,
    )
    return Activated(x, scale, shift, how, inverse, isinstance(norm, BatchStatistics) and norm.training)


def _batch_moments(x: Tensor, running: BatchStatistics) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and inverse deviation."""
    if running.training:
        mean, variance = kernels.column_moments(x)
        running.mean.lerp_(torch.from_numpy(mean), _MOMENTUM)
        running.variance.lerp_(torch.from_numpy(variance) * (len(x) / max(1, len(x) - 1)), _MOMENTUM)
    else:
        mean, variance = running.mean.numpy().copy(), running.variance.numpy()
    return mean, (variance + kernels.EPSILON) ** -0.5


def _remember(ctx: Any, activated: Activated) -> None:
    # Not the object itself: it holds tensors, which autograd must be free to release.
    ctx.how, ctx.inverse, ctx.fitted_to_batch = activated.how, activated.inverse_deviation, activated.fitted_to_batch


def _input_gradients(ctx: Any, x: Tensor, by_x: Tensor, column_sums: np.ndarray) -> tuple[Tensor | None, ...]:
    """The gradients of x, the scale and the shift, from what the kernel returned."""
    by_shift, along = column_sums
    if ctx.fitted_to_batch:
        share = ctx.how.scale / len(x)
        kernels.subtract_line(by_x, x, ctx.how.centre, share * along * ctx.inverse**2, share * by_shift)
    gradients = by_x, torch.from_numpy(along * ctx.inverse).float(), torch.from_numpy(by_shift).float()
    return tuple(each if needed else None for each, needed in zip(gradients, ctx.needs_input_grad, strict=False))


class _Transform(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Any, shift: Any, activated: Activated) -> Tensor:
        _remember(ctx, activated)
        ctx.save_for_backward(x)
        return kernels.transform(x, ctx.how)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        return *_input_gradients(ctx, x, *kernels.transform_backward(x, ctx.how, gradient)), None


class _FusedProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Any, shift: Any, activated: Activated, rows: Any, *weights: Tensor) -> Any:
        _remember(ctx, activated)
        ctx.save_for_backward(x, *weights)
        return tuple(rectified.multiply(x, ctx.how, weights, rows))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = ctx.saved_tensors
        by_x, column_sums, by_weights = rectified.backward(x, ctx.how, weights, gradients)
        return *_input_gradients(ctx, x, by_x, column_sums), None, None, *by_weights
