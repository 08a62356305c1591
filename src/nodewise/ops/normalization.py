"""Norm, activation and dropout as one operation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from nodewise.errors import InputError
from nodewise.kernels import backends, fused, rectified, tiles
from nodewise.kernels.devices import next_seed
from nodewise.kernels.interface import EPSILON, Transform
from nodewise.kernels.memory import empty_like
from nodewise.ops.checks import check_matrix, check_products, check_rate

Activation = Literal["relu", "elu", "none"]

_SLOPES = {"relu": 0.0, "elu": None, "none": 1.0}
_MOMENTUM = 0.1
_SAMPLED_ROWS = 64


class BatchStatistics(NamedTuple):
    """Batch norm's running figures. While `training`, the batch's own are used, and these follow them."""

    mean: Tensor
    variance: Tensor
    training: bool


@dataclass(frozen=True, eq=False)
class Activated:
    """dropout(activation(norm(x))), not yet computed, so that a product can fuse with it. `tensor` computes it."""

    x: Tensor
    scale: Tensor | None
    shift: Tensor | None
    how: Transform
    inverse_deviation: Tensor | None
    fitted_to_batch: bool

    @property
    def shape(self) -> torch.Size:
        return self.x.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.x.dtype

    @property
    def device(self) -> torch.device:
        return self.x.device

    @property
    def fuses(self) -> bool:
        """Whether `products` can be used."""
        return backends.of(self.device).fuses

    @cached_property
    def tensor(self) -> Tensor:
        return _Transform.apply(self.x, self.scale, self.shift, self)

    @cached_property
    def density(self) -> float:
        """The share of elements that a product must read, from a sample of the rows."""
        if not self.fuses or self.how.slope != 0:
            return 1.0
        sample = backends.of(self.device).transform(self.x[:: max(1, len(self.x) // _SAMPLED_ROWS)], self.how)
        return int(sample.count_nonzero()) / max(1, sample.numel())

    def products(
        self, weights: Sequence[Tensor], rows: Sequence[int], skip_zeros: bool = False, private: bool = False
    ) -> list[Tensor]:
        """`tensor[:n] @ W` for each W and n, without storing `tensor`. `private` is as for `project`."""
        if not self.fuses or (skip_zeros and self.how.slope != 0):
            raise InputError("Products fuse only on the CPU, and skip only a ReLU's zeros. `project` takes any input.")
        check_products(self.shape, self.device, weights, rows)
        kind = rectified.Products if skip_zeros else tiles.Products
        return list(_FusedProducts.apply(self.x, self.scale, self.shift, (self, kind, rows, private), *weights))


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
        if vector is not None and vector.device != x.device:
            raise InputError(f"x is on {x.device}, and the norm on {vector.device}. Move both to one device.")
    centre, inverse = _batch_moments(x.detach(), norm) if isinstance(norm, BatchStatistics) else (None, None)
    # Copies, since the parameters may change before this is computed.
    factor, level = (each if each is None else each.detach().clone() for each in (scale, shift))
    if inverse is not None:
        factor = inverse if factor is None else factor.mul_(inverse)
    seed = next_seed(x.device) if rate else None
    how = Transform(centre, factor, level, norm == "layer", _SLOPES[activation], rate, seed)
    return Activated(x, scale, shift, how, inverse, isinstance(norm, BatchStatistics) and norm.training)


def _batch_moments(x: Tensor, running: BatchStatistics) -> tuple[Tensor, Tensor]:
    """Each column's mean and inverse deviation."""
    if not running.training:
        return running.mean.clone(), (running.variance + EPSILON).rsqrt_()
    origin = x[:: max(1, len(x) // 16)].float().mean(0)  # Near the mean, so that the squares don't cancel.
    moved, square = backends.of(x.device).moment_sums(x, origin).div_(len(x))
    mean, variance = origin.add_(moved), square.addcmul_(moved, moved, value=-1).clamp_(min=0)
    running.mean.lerp_(mean, _MOMENTUM)
    running.variance.lerp_(variance * (len(x) / max(1, len(x) - 1)), _MOMENTUM)
    return mean, (variance + EPSILON).rsqrt_()


def _remember(ctx: Any, activated: Activated) -> None:
    # Not the object itself: it holds tensors, which autograd must be free to release.
    ctx.how, ctx.inverse, ctx.fitted_to_batch = activated.how, activated.inverse_deviation, activated.fitted_to_batch


def _input_gradients(ctx: Any, x: Tensor, by_x: Tensor, column_sums: Tensor) -> tuple[Tensor | None, ...]:
    """The gradients of x, the scale and the shift, from what the kernel returned."""
    by_shift, along = column_sums
    by_scale = along if ctx.inverse is None else along * ctx.inverse
    if ctx.fitted_to_batch:  # The part that passes through the batch's statistics.
        share = ctx.how.scale / len(x)
        backends.of(x.device).subtract_line(by_x, x, ctx.how.centre, share * by_scale * ctx.inverse, share * by_shift)
    gradients = by_x, by_scale, by_shift
    return tuple(each if needed else None for each, needed in zip(gradients, ctx.needs_input_grad, strict=False))


class _Transform(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Any, shift: Any, activated: Activated) -> Tensor:
        _remember(ctx, activated)
        ctx.save_for_backward(x)
        return backends.of(x.device).transform(x, ctx.how)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        return *_input_gradients(ctx, x, *backends.of(x.device).transform_backward(x, ctx.how, gradient)), None


class _FusedProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Any, shift: Any, job: Any, *weights: Tensor) -> Any:
        activated, ctx.kind, rows, ctx.private = job
        _remember(ctx, activated)
        ctx.save_for_backward(x, *weights)
        return tuple(fused.multiply(ctx.kind, x, ctx.how, weights, rows))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = ctx.saved_tensors
        spare = ctx.private and gradients[0].shape == x.shape and gradients[0].is_contiguous()
        by_x = gradients[0] if spare else empty_like(x, *x.shape)
        column_sums, by_weights = fused.backward(ctx.kind, x, ctx.how, weights, gradients, by_x)
        return *_input_gradients(ctx, x, by_x, column_sums), None, *by_weights
