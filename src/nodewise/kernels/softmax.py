"""Attention coefficients: scores, edge dropout, the softmax over each row's sources and attention dropout, fused.

An edge's heads are one vector, so each kernel takes a tuple with an item for each head.
"""

from typing import Any

import numpy as np
from torch import Tensor

from nodewise.kernels import threads
from nodewise.kernels import vectors as v
from nodewise.kernels.compiler import inline, kernel
from nodewise.kernels.interface import LOWEST_SCORE, Scores
from nodewise.kernels.memory import empty, reading, writing
from nodewise.kernels.scalars import ONE, ZERO, activate, activation_slope, draw, exp_bounded, get, put, survives

_WORK_PER_SCORE = 48
_ROWS_AT_ONCE = 64  # Few enough to stay in the cache between passes; enough for the exponentials to vectorise.
_NEVER = np.float32(-np.inf)
_MODERATE = np.float32(30)  # Scores within this of 0 need no shift before their exponential.
_TINY = np.float32(1e-30)  # Far below any sum but that of a row whose edges were all dropped.
_NO_TERM, _NO_VALUES = reading(np.empty((0, 0), np.float32)), reading(np.empty(0, np.float32))


def _arrays(scores: Scores) -> tuple[Any, ...]:
    """A term that isn't used is an empty array, so that one compiled kernel serves them all."""
    terms = (_NO_TERM if term is None else reading(term) for term in (scores.by_source, scores.by_row, scores.by_edge))
    offsets = _NO_VALUES if scores.offsets is None else reading(scores.offsets)
    slope = None if scores.slope is None else np.float32(scores.slope)
    return (0,) * scores.heads, scores.rows.indptr, scores.rows.indices, *terms, offsets, slope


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
def _raw_scores(zeros: Any, indptr: Any, terms: Any, start: int, stop: int, out: Any) -> None:
    indices, by_source, by_row, by_edge = terms
    heads = v.lanes(zeros)
    for row in range(start, stop):
        own = v.load(zeros, by_row, row * heads) if by_row.size else zeros
        for edge in range(get(indptr, row), get(indptr, row + 1)):
            score = v.add(own, v.load(zeros, by_source, get(indices, edge) * heads)) if by_source.size else own
            score = v.add(score, v.load(zeros, by_edge, edge * heads)) if by_edge.size else score
            v.store(score, out, edge * heads, heads)


@kernel
def _softmax_rows(
    first: int, last: int, places: Any, indptr: Any, indices: Any, by_source: Any, by_row: Any, by_edge: Any,
    offsets: Any, slope: Any, factors: Any, edge_dropout: Any, dropout: Any, seed: int, shares: Any, coefficients: Any,
) -> None:  # fmt: skip
    heads, terms = len(places), (indices, by_source, by_row, by_edge)
    edge_key, share_key = draw(seed, 0), draw(seed, 1)
    for start in range(first, last, _ROWS_AT_ONCE):
        stop = min(start + _ROWS_AT_ONCE, last)
        begin, end = indptr[start], indptr[stop]
        _raw_scores(v.filled(places, ZERO), indptr, terms, start, stop, shares)
        for slot in range(begin * heads, end * heads):
            put(shares, slot, activate(get(shares, slot), slope))
        if offsets.size or edge_dropout:
            for edge in range(begin, end):
                offset = get(offsets, edge) if offsets.size else ZERO
                offset = offset if survives(edge_key, edge, edge_dropout) else _NEVER
                by_head = v.filled(places, offset)
                v.store(v.add(by_head, v.load(by_head, shares, edge * heads)), shares, edge * heads, heads)
        _normalize(places, indptr, start, stop, shares)
        if dropout or factors.size:
            kept = ONE / (ONE - dropout)
            for slot in range(begin * heads, end * heads):
                put(coefficients, slot, get(shares, slot) * (kept if survives(share_key, slot, dropout) else ZERO))
        for edge in range(begin, end if factors.size else begin):
            factor = v.filled(places, get(factors, edge))
            v.store(v.multiply(factor, v.load(factor, coefficients, edge * heads)), coefficients, edge * heads, heads)


@inline
def _normalize(places: Any, indptr: Any, start: int, stop: int, shares: Any) -> None:
    """Turn the scores of these rows into their softmax. A row whose edges were all dropped gets zeros."""
    heads, extreme = len(places), False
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
        edges, total = range(get(indptr, row), get(indptr, row + 1)), v.filled(places, _TINY)
        for edge in edges:
            total = v.add(total, v.load(total, shares, edge * heads))
        for edge in edges:
            v.store(v.divide(v.load(total, shares, edge * heads), total), shares, edge * heads, heads)


def softmax_backward(
    scores: Scores, shares: Tensor, coefficients: Tensor, gradient: Tensor
) -> tuple[Tensor | None, Tensor, Tensor]:
    rows, by_source = scores.rows, None
    by_row, by_edge = empty(rows.count, scores.heads), empty(*shares.shape)
    arrays = reading(shares), reading(coefficients), reading(gradient), writing(by_row), writing(by_edge)
    threads.run(_backward_rows, _ranges(scores), *_arrays(scores), *arrays)
    if scores.by_source is not None:
        by_source = empty(rows.num_sources, scores.heads).zero_()
        _add_by_source((0,) * scores.heads, rows.indices, reading(by_edge), writing(by_source))
    return by_source, by_row, by_edge


@kernel
def _backward_rows(
    first: int, last: int, places: Any, indptr: Any, indices: Any, by_source: Any, by_row: Any, by_edge: Any,
    offsets: Any, slope: Any, shares: Any, coefficients: Any, gradient: Any, row_out: Any, edge_out: Any,
) -> None:  # fmt: skip
    heads, zeros = len(places), v.filled(places, ZERO)
    for start in range(first, last, _ROWS_AT_ONCE):
        stop = min(start + _ROWS_AT_ONCE, last)
        _raw_scores(zeros, indptr, (indices, by_source, by_row, by_edge), start, stop, edge_out)
        for slot in range(indptr[start] * heads, indptr[stop] * heads):
            put(edge_out, slot, activation_slope(get(edge_out, slot), slope))
        for row in range(start, stop):
            slots, expected, total = range(get(indptr, row) * heads, get(indptr, row + 1) * heads, heads), zeros, zeros
            for slot in slots:
                expected = v.multiply_add(v.load(zeros, coefficients, slot), v.load(zeros, gradient, slot), expected)
            for slot in slots:
                change = v.multiply(v.load(zeros, coefficients, slot), v.load(zeros, gradient, slot))
                change = v.subtract(change, v.multiply(v.load(zeros, shares, slot), expected))
                change = v.multiply(change, v.load(zeros, edge_out, slot))
                v.store(change, edge_out, slot, heads)
                total = v.add(total, change)
            v.store(total, row_out, row * heads, heads)


@kernel
def _add_by_source(places: Any, indices: Any, by_edge: Any, out: Any) -> None:
    heads, zeros = len(places), v.filled(places, ZERO)
    for edge in range(len(indices)):
        slot = get(indices, edge) * heads
        v.store(v.add(v.load(zeros, out, slot), v.load(zeros, by_edge, edge * heads)), out, slot, heads)
