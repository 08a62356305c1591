"""Attention coefficients: scores, edge dropout, the softmax over each row's sources and attention dropout, fused.

Per-node and per-edge terms are float32 with one column for each head. A term that isn't used is an empty array.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from nodewise.kernels import threads
from nodewise.kernels.compiler import inline, kernel
from nodewise.kernels.memory import empty, reading, writing
from nodewise.kernels.scalars import ONE, ZERO, activate, activation_slope, draw, exp_negative, get, put, survives

_WORK_PER_SCORE = 48
_ROWS_AT_ONCE = 64  # Few enough to stay in the cache between passes; enough for the exponentials to vectorise.
_NEVER = np.float32(-np.inf)


class Scores(NamedTuple):
    """score = activate(source term + row term + edge term) + offset, for each edge and head."""

    indptr: np.ndarray
    indices: np.ndarray
    by_source: np.ndarray
    by_row: np.ndarray
    by_edge: np.ndarray
    offsets: np.ndarray
    slope: np.float32 | None


def softmax(
    scores: Scores, heads: int, factors: np.ndarray, edge_dropout: float, dropout: float, seed: int
) -> tuple[Tensor, Tensor]:
    """Return the softmax, and the coefficients: the softmax after dropout, times each edge's factor."""
    shares = empty(len(scores.indices), heads)
    coefficients = empty(*shares.shape) if dropout or factors.size else shares
    noise = np.float32(edge_dropout), np.float32(dropout), seed
    bounds = threads.edge_ranges(scores.indptr, _WORK_PER_SCORE * heads)
    threads.run(_softmax_rows, bounds, *scores, reading(factors), *noise, writing(shares), writing(coefficients))
    return shares, coefficients


@inline
def _raw_score(terms: Any, heads: int, row: int, edge: int, head: int) -> Any:
    indices, by_source, by_row, by_edge = terms
    score = get(by_row, row * heads + head) if by_row.size else ZERO
    if by_source.size:
        score += get(by_source, get(indices, edge) * heads + head)
    return score + get(by_edge, edge * heads + head) if by_edge.size else score


@kernel
def _softmax_rows(
    first: int, last: int, indptr: Any, indices: Any, by_source: Any, by_row: Any, by_edge: Any, offsets: Any,
    slope: Any, factors: Any, edge_dropout: Any, dropout: Any, seed: int, shares: Any, coefficients: Any,
) -> None:  # fmt: skip
    heads, terms = shares.shape[1], (indices, by_source, by_row, by_edge)
    edge_key, share_key = draw(seed, 0), draw(seed, 1)
    for start in range(first, last, _ROWS_AT_ONCE):
        stop = min(start + _ROWS_AT_ONCE, last)
        begin, end = indptr[start], indptr[stop]
        for row in range(start, stop):
            for edge in range(get(indptr, row), get(indptr, row + 1)):
                for head in range(heads):
                    put(shares, edge * heads + head, _raw_score(terms, heads, row, edge, head))
        for slot in range(begin * heads, end * heads):
            put(shares, slot, activate(get(shares, slot), slope))
        if offsets.size or edge_dropout:
            for edge in range(begin, end):
                offset = get(offsets, edge) if offsets.size else ZERO
                offset = offset if survives(edge_key, edge, edge_dropout) else _NEVER
                for slot in range(edge * heads, (edge + 1) * heads):
                    put(shares, slot, get(shares, slot) + offset)
        _normalize(indptr, start, stop, shares)
        if dropout or factors.size:
            kept = ONE / (ONE - dropout)
            for slot in range(begin * heads, end * heads):
                put(coefficients, slot, get(shares, slot) * (kept if survives(share_key, slot, dropout) else ZERO))
        if factors.size:
            for head in range(heads):
                for edge in range(begin, end):
                    put(coefficients, edge * heads + head, get(coefficients, edge * heads + head) * get(factors, edge))


@inline
def _normalize(indptr: Any, start: int, stop: int, shares: Any) -> None:
    """Turn the scores of these rows into their softmax. A row whose edges were all dropped gets zeros."""
    heads = shares.shape[1]
    for row in range(start, stop):
        for head in range(heads):
            edges, top = range(get(indptr, row), get(indptr, row + 1)), np.float32(-3e38)
            for edge in edges:
                score = get(shares, edge * heads + head)
                top = score if score > top else top
            for edge in edges:
                put(shares, edge * heads + head, get(shares, edge * heads + head) - top)
    for slot in range(indptr[start] * heads, indptr[stop] * heads):
        put(shares, slot, exp_negative(get(shares, slot)))
    for row in range(start, stop):
        for head in range(heads):
            edges, total = range(get(indptr, row), get(indptr, row + 1)), ZERO
            for edge in edges:
                total += get(shares, edge * heads + head)
            inverse = ONE / total if total != 0 else ZERO
            for edge in edges:
                put(shares, edge * heads + head, get(shares, edge * heads + head) * inverse)


def softmax_backward(scores: Scores, shares: Tensor, coefficients: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
    """From the coefficients' gradient, those of the source, row and edge terms."""
    heads = shares.shape[1]
    by_source = empty(len(scores.by_source), heads).zero_()
    by_row, by_edge = empty(len(scores.indptr) - 1, heads), empty(*shares.shape)
    arrays = reading(shares), reading(coefficients), reading(gradient), writing(by_row), writing(by_edge)
    threads.run(_backward_rows, threads.edge_ranges(scores.indptr, _WORK_PER_SCORE * heads), *scores, *arrays)
    if len(by_source):
        _add_by_source(scores.indices, reading(by_edge), writing(by_source))
    return by_source, by_row, by_edge


@kernel
def _backward_rows(
    first: int, last: int, indptr: Any, indices: Any, by_source: Any, by_row: Any, by_edge: Any, offsets: Any,
    slope: Any, shares: Any, coefficients: Any, gradient: Any, row_out: Any, edge_out: Any,
) -> None:  # fmt: skip
    heads, terms = shares.shape[1], (indices, by_source, by_row, by_edge)
    for row in range(first, last):
        for head in range(heads):
            edges, expected, total = range(get(indptr, row), get(indptr, row + 1)), ZERO, ZERO
            for edge in edges:
                expected += get(coefficients, edge * heads + head) * get(gradient, edge * heads + head)
            for edge in edges:
                slot = edge * heads + head
                change = get(coefficients, slot) * get(gradient, slot) - get(shares, slot) * expected
                change *= activation_slope(_raw_score(terms, heads, row, edge, head), slope)
                put(edge_out, slot, change)
                total += change
            put(row_out, row * heads + head, total)


@kernel
def _add_by_source(indices: Any, by_edge: Any, out: Any) -> None:
    heads = out.shape[1]
    for head in range(heads):
        for edge in range(len(indices)):
            slot = get(indices, edge) * heads + head
            put(out, slot, get(out, slot) + get(by_edge, edge * heads + head))
