"""Features times weights, for every form of features. Weights are float32, of shape (inputs, outputs)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nodewise.kernels import dense, processor, rectified
from nodewise.kernels.memory import empty_like
from nodewise.ops.aggregation import aggregate
from nodewise.ops.checks import check_heads, check_matrix, check_products, check_target
from nodewise.ops.normalization import Activated
from nodewise.ops.operands import Columns, Features, SparseRows, to_dense

# Measured costs for each element of x, in multiply-adds of a large dense product.
_READING_COST = 10  # For each dense product.
_LISTING_COST = 55  # For finding the non-zeros.
_PANEL_COST, _NONZERO_COST = (0.2, 1.65) if processor.HAS_AVX512 else (0.12, 1.2)  # For each output column.
_BFLOAT16_GAIN = 8 if processor.HAS_AMX else 2 if processor.HAS_BFLOAT16 else 1  # Of dense products alone.
_MIN_ELEMENTS = 2**17


def project(
    x: Features, weights: Sequence[Tensor], rows: Sequence[int] | None = None, *, private: bool = False
) -> list[Tensor]:
    """x[:n]·W for each weight W and row count n. One call for them all reads x once, and makes one gradient for it.

    `private` promises that only `aggregate` reads the first product, so that its gradient's memory can be used again.
    """
    rows = [x.shape[0]] * len(weights) if rows is None else rows
    check_products(x.shape, x.device, weights, rows)
    if isinstance(x, Columns):
        pieces = zip(*(weight.split([part.shape[1] for part in x.parts]) for weight in weights), strict=True)
        by_part = [project(part, piece, rows) for part, piece in zip(x.parts, pieces, strict=True)]
        return [sum(terms[1:], terms[0]) for terms in zip(*by_part, strict=True)]
    if isinstance(x, SparseRows):
        tops = (x.first_rows(count) for count in rows)
        return [aggregate(top.pattern, each.to(x.dtype), top.values) for top, each in zip(tops, weights, strict=True)]
    widths = [weight.shape[1] for weight in weights]
    if isinstance(x, Activated) and x.fuses:
        skip_zeros = projection_cost(x, widths) < _dense_cost(widths)
        if skip_zeros or dense.is_tiled(x.x):
            return x.products(weights, rows, skip_zeros, private)
    check_matrix(to_dense(x), "x")
    return list(_DenseProducts.apply(to_dense(x), rows, *weights))


def projection_cost(x: Features, widths: Sequence[int]) -> float:
    """What `project` spends on one element of a dense x, in multiply-adds."""
    cost = _dense_cost(widths)
    if not isinstance(x, Activated) or not x.fuses or x.how.slope != 0 or x.x.numel() < _MIN_ELEMENTS:
        return cost
    padded = -(-sum(widths) // rectified.LANES) * rectified.LANES
    unit = _BFLOAT16_GAIN if x.dtype == torch.bfloat16 else 1
    least = unit * (_LISTING_COST + _PANEL_COST * padded)
    return cost if least >= cost else min(cost, least + unit * _NONZERO_COST * x.density * padded)


def _dense_cost(widths: Sequence[int]) -> float:
    return sum(widths) + _READING_COST * len(widths)


class _DenseProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Sequence[int], *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x, *weights)
        outs = tuple(empty_like(x, count, each.shape[1]) for each, count in zip(weights, rows, strict=True))
        for weight, out in zip(weights, outs, strict=True):
            dense.multiply(x[: len(out)], weight, out, add=False)
        return outs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, *weights), by_x = ctx.saved_tensors, None
        if ctx.needs_input_grad[0]:
            by_x = empty_like(x, *x.shape)
            by_x[len(gradients[0]) :].zero_()
            for index, (weight, gradient) in enumerate(zip(weights, gradients, strict=True)):
                dense.multiply(gradient, weight.T, by_x[: len(gradient)], add=index > 0)
        return by_x, None, *(dense.weight_gradient(x[: len(gradient)], gradient) for gradient in gradients)


def project_heads(x: Tensor, weight: Tensor, heads: int = 1, into: Tensor | None = None) -> Tensor:
    """Multiply each head's run of x's columns by its run of the weight's. The result is added to `into`, in place."""
    check_matrix(weight, "The weight", device=x.device)
    check_heads(weight, heads)
    check_matrix(x, "x", columns=heads * weight.shape[0])
    if into is not None:
        check_target(into, len(x), weight.shape[1], x)
    return _HeadProducts.apply(into, x, weight, heads)


class _HeadProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, into: Tensor | None, x: Tensor, weight: Tensor, heads: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.heads = heads
        if into is not None:
            ctx.mark_dirty(into)
        out = empty_like(x, len(x), weight.shape[1]) if into is None else into
        for part, piece, target in _by_head(heads, x, weight, out):
            dense.multiply(part, piece, target, add=into is not None)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), by_x = ctx.saved_tensors, None
        if ctx.needs_input_grad[1]:
            by_x = empty_like(x, *x.shape)
            for change, piece, target in _by_head(ctx.heads, gradient, weight, by_x):
                dense.multiply(change, piece.T, target, add=False)
        by_weight = torch.cat([dense.weight_gradient(*pair) for pair in _by_head(ctx.heads, x, gradient)], 1)
        return gradient if ctx.needs_input_grad[0] else None, by_x, by_weight, None


def _by_head(heads: int, *matrices: Tensor) -> Any:
    return zip(*(matrix.detach().tensor_split(heads, 1) for matrix in matrices), strict=True)
