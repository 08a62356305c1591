"""Sums and maxima over neighbours, and dot products along edges."""

from typing import Any

import torch
from torch import Tensor

from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.kernels import aggregation as kernels
from nodewise.kernels.memory import empty
from nodewise.ops.checks import check_heads, check_matrix, check_target


def aggregate(
    graph: Graph, x: Tensor, coefficients: Tensor | None = None, *, into: Tensor | None = None, shared: bool = False
) -> Tensor:
    """out_i = Σ_j c_ij x_j over the sources j of i.

    c is the graph's weights, or `coefficients` of shape (entries, heads). Each head has its own equal run of x's
    columns or, if `shared`, reads them all and has a run of the output's. The result is added to `into`, in place.
    """
    check_matrix(x, "x", graph.num_sources)
    heads = 1
    if coefficients is not None:
        check_matrix(coefficients, "coefficients", graph.num_entries)
        heads, coefficients = coefficients.shape[1], coefficients.float()
        check_heads(x, 1 if shared and heads else heads)
    if into is not None:
        check_target(into, graph.num_nodes, x.shape[1] * (heads if shared else 1), x)
    return _Aggregate.apply(into, x, coefficients, graph, shared)


def _transposed_sum(graph: Graph, x: Tensor, coefficients: Tensor | None) -> Tensor:
    transpose, order = graph.transposition
    if coefficients is None:
        return kernels.weighted_sum(transpose.indptr, transpose.indices, transpose.values[:, None], x)
    moved = torch.index_select(coefficients, 0, torch.from_numpy(order), out=empty(*coefficients.shape))
    return kernels.weighted_sum(transpose.indptr, transpose.indices, moved, x)


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, into: Tensor | None, x: Tensor, coefficients: Any, graph: Graph, shared: bool) -> Tensor:
        ctx.graph, ctx.width = graph, x.shape[1]
        ctx.save_for_backward(x if ctx.needs_input_grad[2] else None, coefficients)
        if into is not None:
            ctx.mark_dirty(into)
        weights = graph.values[:, None] if coefficients is None else coefficients
        return kernels.weighted_sum(graph.indptr, graph.indices, weights, x, into, into, shared)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        graph, (x, coefficients) = ctx.graph, ctx.saved_tensors
        by_x = by_coefficients = None
        if ctx.needs_input_grad[1]:
            by_x = _transposed_sum(graph, gradient, coefficients)
            if by_x.shape[1] != ctx.width:
                by_x = by_x.unflatten(1, (-1, ctx.width)).sum(1)
        if ctx.needs_input_grad[2]:
            by_coefficients = kernels.edge_dots(graph.indptr, graph.indices, gradient, x, coefficients.shape[1])
        return gradient if ctx.needs_input_grad[0] else None, by_x, by_coefficients, None, None


def edge_dots(graph: Graph, by_destination: Tensor, by_source: Tensor, heads: int = 1) -> Tensor:
    """Each head's dot product of the two ends' rows, as float32 of shape (entries, heads)."""
    check_matrix(by_source, "by_source", graph.num_sources)
    check_matrix(by_destination, "by_destination", graph.num_nodes, by_source.shape[1])
    check_heads(by_source, heads)
    return _EdgeDots.apply(by_destination, by_source, graph, heads)


class _EdgeDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, by_destination: Tensor, by_source: Tensor, graph: Graph, heads: int) -> Tensor:
        ctx.graph = graph
        ctx.save_for_backward(by_destination, by_source)
        return kernels.edge_dots(graph.indptr, graph.indices, by_destination, by_source, heads)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        graph, (by_destination, by_source) = ctx.graph, ctx.saved_tensors
        first = kernels.weighted_sum(graph.indptr, graph.indices, gradient, by_source)
        return first, _transposed_sum(graph, by_destination, gradient), None, None


def aggregate_max(graph: Graph, x: Tensor, present: Tensor | None = None) -> Tensor:
    """Each column's maximum over a node's sources; 0 without any. Edges whose `present` is 0 don't count."""
    if graph.weighted:
        raise InputError("Max pooling can't use edge weights. Choose the mean or sum aggregator, or drop --weight.")
    check_matrix(x, "x", graph.num_sources)
    if present is not None:
        check_matrix(present, "present", graph.num_entries, 1)
    return _Maximum.apply(x, graph.values[:, None] if present is None else present, graph)


class _Maximum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, present: Any, graph: Graph) -> Tensor:
        out, winners = kernels.maximum(graph.indptr, graph.indices, present, x)
        ctx.save_for_backward(winners)
        ctx.num_sources = graph.num_sources
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return kernels.route_to_winners(gradient, ctx.saved_tensors[0], ctx.num_sources), None, None
