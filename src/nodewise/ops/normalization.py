"""Norm, activation and dropout as one operation."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nodewise.errors import InputError
from nodewise.kernels import normalization as kernels
from nodewise.kernels.memory import reading
from nodewise.ops.checks import check_matrix, check_rate
from nodewise.ops.operands import Columns, Features, Rectified, SparseRows

Activation = Literal["relu", "elu", "none"]

_SLOPES = {"relu": np.float32(0), "elu": None, "none": np.float32(1)}
_MOMENTUM = 0.1


class BatchStatistics(NamedTuple):
    """Batch norm's running figures. While `training`, the batch's own are used, and these follow them."""

    mean: Tensor
    variance: Tensor
    training: bool


def next_seed() -> int:
    """A seed for a kernel's random draws. It comes from PyTorch's generator, so `torch.manual_seed` governs it."""
    return int(torch.randint(2**31, ()))


def norm_activate_dropout(
    x: Tensor,
    norm: BatchStatistics | Literal["layer"] | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    activation: Activation = "relu",
    rate: float = 0.0,
) -> Tensor:
    """dropout(activation(norm(x) · scale + shift)). Statistics and parameters are float32 whatever x is."""
    check_matrix(x, "x")
    check_rate(rate)
    for vector in (scale, shift, *(norm[:2] if isinstance(norm, BatchStatistics) else ())):
        if isinstance(vector, Tensor) and (vector.shape != x.shape[1:] or vector.dtype != torch.float32):
            raise InputError(f"x has {x.shape[1]} columns, so the norm needs as many float32 values: {vector.shape}.")
    return _Transform.apply(x, scale, shift, norm, _SLOPES[activation], rate)


def dropout(x: Features, rate: float) -> Features:
    """Dropout that leaves sparse features sparse."""
    if not rate:
        return x
    if isinstance(x, Columns):
        return Columns(tuple(_dropout_part(part, rate) for part in x.parts))
    return _dropout_part(x.tensor if isinstance(x, Rectified) else x, rate)


def _dropout_part(x: Tensor | SparseRows, rate: float) -> Tensor | SparseRows:
    if isinstance(x, Tensor):
        return norm_activate_dropout(x, activation="none", rate=rate)
    return replace(x, values=norm_activate_dropout(x.values.T, activation="none", rate=rate).T)


def _batch_moments(x: Tensor, running: BatchStatistics) -> tuple[np.ndarray, np.ndarray]:
    if not running.training:
        return running.mean.numpy().copy(), running.variance.numpy()
    mean, variance = kernels.column_moments(x)
    running.mean.lerp_(torch.from_numpy(mean), _MOMENTUM)
    running.variance.lerp_(torch.from_numpy(variance) * (len(x) / max(1, len(x) - 1)), _MOMENTUM)
    return mean, variance


class _Transform(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Any, shift: Any, norm: Any, slope: Any, rate: float) -> Tensor:
        zeros = np.zeros(x.shape[1], np.float32)
        centre, ctx.inverse, ctx.batch_fitted = zeros, zeros + 1, False
        if isinstance(norm, BatchStatistics):
            centre, variance = _batch_moments(x, norm)
            ctx.inverse, ctx.batch_fitted = (variance + kernels.EPSILON) ** -0.5, norm.training
        ctx.how = kernels.Transform(
            centre=reading(centre),
            scale=reading(ctx.inverse if scale is None else ctx.inverse * reading(scale)),
            shift=reading(zeros if shift is None else shift),
            by_row=norm == "layer",
            slope=slope,
            dropout=np.float32(rate),
            seed=next_seed() if rate else 0,
        )
        ctx.save_for_backward(x)
        return kernels.transform(x, ctx.how)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,), how = ctx.saved_tensors, ctx.how
        by_x, (by_shift, along) = kernels.transform_backward(x, how, gradient)
        if ctx.batch_fitted:
            share = how.scale / len(x)
            kernels.subtract_line(by_x, x, how.centre, share * along * ctx.inverse**2, share * by_shift)
        by_scale = torch.from_numpy(along * ctx.inverse).float() if ctx.needs_input_grad[1] else None
        return by_x, by_scale, torch.from_numpy(by_shift).float() if ctx.needs_input_grad[2] else None, None, None, None
