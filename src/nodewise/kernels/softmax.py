"""Attention coefficients: scores, edge dropout, the softmax over each row's sources and attention dropout, fused."""

from typing import Any

import numpy as np
from torch import Tensor

from nodewise.kernels import threads
from nodewise.kernels.compiler import inline, kernel
from nodewise.kernels.interface import LOWEST_SCORE, Scores
from nodewise.kernels.memory import empty, reading, writing
from nodewise.kernels.scalars import ONE, ZERO, activate, activation_slope, draw, exp_bounded, get, put, survives

_WORK_PER_SCORE = 48
_ROWS_AT_ONCE = 64  # Few enough to stay in the cache between passes; enough for the exponentials to vectorise.
_NEVER = np.float32(-np.inf)
_MODERATE = np.float32(30)  # Scores within this of 0 need no shift before their exponential.
_NO_TERM, _NO_VALUES = reading(np.empty((0, 0), np.float32)), reading(np.empty(0, np.float32))


def _arrays(scores: Scores) -> tuple[Any, ...]:
    """A term that isn't used is an empty array, so that one compiled kernel serves them all."""
    terms = (_NO_TERM if term is None else reading(term) for term in (scores.by_source, scores.by_row, scores.by_edge))
    offsets = _NO_VALUES if scores.offsets is None else reading(scores.offsets)
    slope = None if scores.slope is None else np.float32(scores.slope)
    return scores.rows.indptr, scores.rows.indices, *terms, offsets, slope


def _ranges(scores: Scores) -> list[int]:
    return threads.edge_ranges(scores.rows.indptr, _WORK_PER_SCORE * scores.heads)


def softmax(
    scores: Scores, factors: Tensor | None, edge_dropout: float, dropout: float, seed: Tensor | None
) -> tuple[Tensor, Tensor]:
    shares = empty(scores.rows.entries, scores.heads)
    coefficients = empty(*shares.shape) if dropout or factors is not None else shares
    noise = np.float32(edge_dropout), np.float32(dropout), 0 if seed is None else int(seed)
    arguments = _NO_VALUES if factors is None else reading(factors), *noise, writing(shares), writing(coefficients)
    threads.run(_softmax_rows, _ranges(scores), *_arrays(scores), *arguments)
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
    heads, extreme = shares.shape[1], False
    for slot in range(indptr[start] * heads, indptr[stop] * heads):
        extreme |= (abs(get(shares, slot)) > _MODERATE) & (get(shares, slot) != _NEVER)
    for row in range(start, stop if extreme else start):
        for head in range(heads):
            edges, top = range(get(indptr, row), get(indptr, row + 1)), np.float32(LOWEST_SCORE)
            for edge in edges:
                score = get(shares, edge * heads + head)
                top = score if score > top else top
            for edge in edges:
                put(shares, edge * heads + head, get(shares, edge * heads + head) - top)
    for slot in range(indptr[start] * heads, indptr[stop] * heads):
        put(shares, slot, exp_bounded(get(shares, slot)))
    for row in range(start, stop):
        for head in range(heads):
            edges, total = range(get(indptr, row), get(indptr, row + 1)), ZERO
            for edge in edges:
                total += get(shares, edge * heads + head)
            inverse = ONE / total if total != 0 else ZERO
            for edge in edges:
                put(shares, edge * heads + head, get(shares, edge * heads + head) * inverse)


def softmax_backward(
    scores: Scores, shares: Tensor, coefficients: Tensor, gradient: Tensor
) -> tuple[Tensor | None, Tensor, Tensor]:
    rows, by_source = scores.rows, None
    by_row, by_edge = empty(rows.count, scores.heads), empty(*shares.shape)
    arrays = reading(shares), reading(coefficients), reading(gradient), writing(by_row), writing(by_edge)
    threads.run(_backward_rows, _ranges(scores), *_arrays(scores), *arrays)
    if scores.by_source is not None:
        by_source = empty(rows.num_sources, scores.heads).zero_()
        _add_by_source(rows.indices, reading(by_edge), writing(by_source))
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
