"""Sums and maxima over neighbours, and dot products along edges."""

from typing import Any

import torch
from torch import Tensor

from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.kernels import backends
from nodewise.kernels.memory import empty_like
from nodewise.ops.checks import check_heads, check_matrix, check_target
from nodewise.ops.resident import resident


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
        check_matrix(coefficients, "coefficients", graph.num_entries, device=x.device)
        heads, coefficients = coefficients.shape[1], coefficients.float()
        check_heads(x, 1 if shared and heads else heads)
    if into is not None:
        check_target(into, graph.num_nodes, x.shape[1] * (heads if shared else 1), x)
    return _Aggregate.apply(into, x, coefficients, graph, shared)


def _sum(graph: Graph, x: Tensor, coefficients: Tensor | None, into: Any = None, shared: bool = False) -> Tensor:
    edges = resident(graph, x.device)
    weights = edges.weights if coefficients is None else coefficients
    return backends.of(x.device).weighted_sum(edges.rows, weights, x, into, into, shared)


def _transposed_sum(graph: Graph, x: Tensor, coefficients: Tensor | None) -> Tensor:
    if coefficients is not None:
        order = resident(graph, x.device).transposed_order
        given, coefficients = coefficients, empty_like(coefficients, *coefficients.shape)
        torch.index_select(given.squeeze(1), 0, order, out=coefficients.squeeze(1))  # A flat list is 4× faster.
    return _sum(graph.transposition[0], x, coefficients)


def _dots(graph: Graph, by_destination: Tensor, by_source: Tensor, heads: int) -> Tensor:
    device = by_source.device
    return backends.of(device).edge_dots(resident(graph, device).rows, by_destination, by_source, heads)


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, into: Tensor | None, x: Tensor, coefficients: Any, graph: Graph, shared: bool) -> Tensor:
        ctx.graph, ctx.width = graph, x.shape[1]
        ctx.save_for_backward(x if ctx.needs_input_grad[2] else None, coefficients)
        if into is not None:
            ctx.mark_dirty(into)
        return _sum(graph, x, coefficients, into, shared)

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
            by_coefficients = _dots(graph, gradient, x, coefficients.shape[1])
        return gradient if ctx.needs_input_grad[0] else None, by_x, by_coefficients, None, None


def edge_dots(graph: Graph, by_destination: Tensor, by_source: Tensor, heads: int = 1) -> Tensor:
    """Each head's dot product of the two ends' rows, as float32 of shape (entries, heads)."""
    check_matrix(by_source, "by_source", graph.num_sources)
    check_matrix(by_destination, "by_destination", graph.num_nodes, by_source.shape[1], by_source.device)
    check_heads(by_source, heads)
    return _EdgeDots.apply(by_destination, by_source, graph, heads)


class _EdgeDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, by_destination: Tensor, by_source: Tensor, graph: Graph, heads: int) -> Tensor:
        ctx.graph = graph
        ctx.save_for_backward(by_destination, by_source)
        return _dots(graph, by_destination, by_source, heads)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        graph, (by_destination, by_source) = ctx.graph, ctx.saved_tensors
        return _sum(graph, by_source, gradient), _transposed_sum(graph, by_destination, gradient), None, None


def aggregate_max(graph: Graph, x: Tensor, present: Tensor | None = None) -> Tensor:
    """Each column's maximum over a node's sources; 0 without any. Edges whose `present` is 0 don't count."""
    if graph.weighted:
        raise InputError("Max pooling can't use edge weights. Choose the mean or sum aggregator, or drop --weight.")
    check_matrix(x, "x", graph.num_sources)
    if present is not None:
        check_matrix(present, "present", graph.num_entries, 1, x.device)
    return _Maximum.apply(x, resident(graph, x.device).weights if present is None else present, graph)


class _Maximum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, present: Any, graph: Graph) -> Tensor:
        out, winners = backends.of(x.device).maximum(resident(graph, x.device).rows, present, x)
        ctx.save_for_backward(winners)
        ctx.num_sources = graph.num_sources
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return (
            backends.of(gradient.device).route_to_winners(gradient, ctx.saved_tensors[0], ctx.num_sources),
            None,
            None,
        )
