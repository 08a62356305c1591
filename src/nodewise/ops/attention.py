"""Attention over each node's sources. It keeps one number for each edge and head, and never a vector."""

from typing import Any

import torch
from torch import Tensor

from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.kernels import backends
from nodewise.kernels.devices import next_seed
from nodewise.kernels.interface import Scores
from nodewise.ops.checks import check_matrix, check_rate
from nodewise.ops.resident import resident

_ROUNDING = 1e-5  # Coefficients closer than this, relatively, count as tied, so that rounding never moves one across.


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
    first = next((term for term in terms if term is not None), None)
    if first is None or not first.shape[-1]:
        raise InputError("Attention needs a score: give by_source, by_destination or by_edge.")
    heads, device = first.shape[-1], first.device
    for term, rows in zip(terms, (graph.num_sources, graph.num_nodes, graph.num_entries), strict=True):
        if term is not None:
            check_matrix(term, "A score", rows, heads, device)
    check_rate(edge_dropout)
    check_rate(dropout)
    edges = resident(graph, device)
    pattern = Scores(edges.rows, heads, None, None, None, edges.log_weights, slope)
    seed = next_seed(device) if edge_dropout or dropout else None
    options = edges.degree_ratios if normalized else None, edge_dropout, dropout, seed
    return _Softmax.apply(*(None if term is None else term.float() for term in terms), pattern, options)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Any, row: Any, edge: Any, pattern: Scores, options: Any) -> Tensor:
        ctx.pattern, scores = pattern, pattern._replace(by_source=source, by_row=row, by_edge=edge)
        shares, coefficients = backends.of(pattern.rows.device).softmax(scores, *options)
        ctx.save_for_backward(shares, coefficients, source, row, edge)
        return coefficients

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        shares, coefficients, source, row, edge = ctx.saved_tensors
        scores = ctx.pattern._replace(by_source=source, by_row=row, by_edge=edge)
        by_term = backends.of(gradient.device).softmax_backward(scores, shares, coefficients, gradient)
        return (
            *(each if needed else None for each, needed in zip(by_term, ctx.needs_input_grad, strict=False)),
            None,
            None,
        )


def cutoff(coefficients: Tensor, share: float, dropped_edges: bool = False) -> Tensor:
    """A value above this share of the coefficients and below the rest. Ties there count as the rest.

    With `dropped_edges`, the zeros are left out of the count.
    """
    values = coefficients.detach().flatten()
    if not len(values):
        return values.new_zeros(())
    absent = (values == 0).sum() if dropped_edges else values.new_zeros((), dtype=torch.int64)
    present = len(values) - absent
    count = (present.double() * share).round(decimals=6).ceil().long()
    below, above = backends.of(values.device).around_rank(values, absent + count)
    between = torch.minimum((below + above) / 2, above * (1 - _ROUNDING))
    return between.where(count < present, torch.inf).where(count > 0, 0)
