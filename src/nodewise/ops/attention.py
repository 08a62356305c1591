"""Attention over each node's sources. It keeps one number for each edge and head, and never a vector."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.kernels import softmax as kernels
from nodewise.kernels.memory import reading
from nodewise.ops.checks import check_matrix, check_rate
from nodewise.ops.normalization import next_seed

_NO_TERM, _NO_VALUES = reading(np.empty((0, 0), np.float32)), reading(np.empty(0, np.float32))


def attention_coefficients(
    graph: Graph,
    *,
    by_source: Tensor | None = None,
    by_destination: Tensor | None = None,
    by_edge: Tensor | None = None,
    slope: float | None = 0.2,
    normalized: bool = False,
    edge_dropout: float = 0.0,
    dropout: float = 0.0,
) -> Tensor:
    """α_ij = softmax over j of f(by_source_j + by_destination_i + by_edge_ij) + log w_ij, of shape (entries, heads).

    f is leaky ReLU with this slope, or ELU if it is None. Each term has one column for each head.
    Edge dropout removes edges before the softmax, and `dropout` comes after it.
    If `normalized`, α_ij is multiplied by √(d_i / d_j). Pass the result to `aggregate`.
    """
    terms = by_source, by_destination, by_edge
    heads = next((term.shape[-1] for term in terms if term is not None), 0)
    if not heads:
        raise InputError("Attention needs a score: give by_source, by_destination or by_edge.")
    for term, rows in zip(terms, (graph.num_sources, graph.num_nodes, graph.num_entries), strict=True):
        if term is not None:
            check_matrix(term, "A score", rows, heads)
    check_rate(edge_dropout)
    check_rate(dropout)
    factors = graph.degree_ratios if normalized else _NO_VALUES
    options = heads, factors, edge_dropout, dropout, next_seed() if edge_dropout or dropout else 0
    return _Softmax.apply(*(None if term is None else term.float() for term in terms), graph, slope, options)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Any, row: Any, edge: Any, graph: Graph, slope: Any, options: Any) -> Tensor:
        ctx.graph, ctx.slope = graph, None if slope is None else np.float32(slope)
        shares, coefficients = kernels.softmax(_scores(graph, ctx.slope, source, row, edge), *options)
        ctx.save_for_backward(shares, coefficients, source, row, edge)
        return coefficients

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        shares, coefficients, *terms = ctx.saved_tensors
        by_term = kernels.softmax_backward(_scores(ctx.graph, ctx.slope, *terms), shares, coefficients, gradient)
        return *(None if term is None else each for term, each in zip(terms, by_term, strict=True)), None, None, None


def _scores(graph: Graph, slope: np.float32 | None, *terms: Tensor | None) -> kernels.Scores:
    source, row, edge = (_NO_TERM if term is None else reading(term) for term in terms)
    offsets = _NO_VALUES if graph.log_weights is None else reading(graph.log_weights)
    return kernels.Scores(graph.indptr, graph.indices, source, row, edge, offsets, slope)
