"""Sums and maxima over each row's sources, and dot products along edges."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nodewise.kernels import threads
from nodewise.kernels import vectors as v
from nodewise.kernels.compiler import inline, kernel
from nodewise.kernels.memory import empty, reading, writing
from nodewise.kernels.processor import HAS_AVX512, REGISTER
from nodewise.kernels.rows import Rows
from nodewise.kernels.scalars import ZERO, get, put

_AHEAD = 32  # Source rows are scattered in memory, so each is fetched this many edges before its use.
_CACHED = 2**17  # A matrix of this many elements needs no fetching.
_ROWS_AT_ONCE = 16
_NARROW = 32  # Heads of fewer columns share registers.


def weighted_sum(
    rows: Rows, weights: Tensor, x: Tensor, base: Tensor | None = None, out: Tensor | None = None, shared: bool = False
) -> Tensor:
    width = x.shape[1] * (weights.shape[1] if shared else 1)
    out = empty(rows.count, width, dtype=x.dtype) if out is None else out
    source = reading(x)
    arguments = reading(weights), source, source[:0] if base is None else reading(base), writing(out)
    if HAS_AVX512 and 1 < weights.shape[1] <= REGISTER and not shared and width < _NARROW * weights.shape[1]:
        heads = np.arange(width + 64, dtype=np.int32) * weights.shape[1] // max(width, 1)
        bounds = threads.edge_ranges(rows.indptr, 2 * width)
        threads.run(_sum_narrow_heads, bounds, rows.indptr, rows.indices, heads.clip(0, REGISTER - 1), *arguments)
        return out
    threads.run(_sum_rows, threads.edge_ranges(rows.indptr, width), rows.indptr, rows.indices, *arguments)
    return out


@inline
def _sum_tile(zeros: Any, more: Any, job: Any, rows: Any, head: int, column: int, shift: int, count: int) -> int:
    """Sum one run of these rows' columns. `more` is None, or a second vector for widths that are no power of two."""
    indptr, indices, weights, x, base, out = job
    heads, stride, final, lanes = weights.shape[1], x.shape[1], len(indices) - 1, v.lanes(zeros)
    scattered, taken = x.size > _CACHED, lanes if more is None else lanes + v.lanes(more)
    for row in rows:
        total, extra = zeros, more
        for edge in range(get(indptr, row), get(indptr, row + 1)):
            if scattered:
                ahead = get(indices, min(edge + _AHEAD, final)) * stride + column - shift
                v.prefetch(zeros, x, ahead)
                if more is not None:
                    v.prefetch(more, x, ahead + lanes)
                v.prefetch(v.zeros(1), x, ahead + min(count, taken) - 1)  # Rows need not start at a cache line.
            weight, source = get(weights, edge * heads + head), get(indices, edge) * stride + column - shift
            total = v.multiply_add(weight, v.load_over(zeros, x, source), total)
            if more is not None:
                extra = v.multiply_add(weight, v.load_over(more, x, source + lanes), extra)
        _finish(total, base, out, row * out.shape[1] + column, count)
        if more is not None:
            _finish(extra, base, out, row * out.shape[1] + column + lanes, count - lanes)
    return taken


@inline
def _finish(total: Any, base: Any, out: Any, offset: int, count: int) -> None:
    if base.size:
        total = v.add(total, v.load_over(total, base, offset))
    v.store(total, out, offset, count)


@kernel
def _sum_rows(first: int, last: int, indptr: Any, indices: Any, weights: Any, x: Any, base: Any, out: Any) -> None:
    job = indptr, indices, weights, x, base, out
    width = out.shape[1] // weights.shape[1]
    for start in range(first, last, _ROWS_AT_ONCE):
        rows = range(start, min(start + _ROWS_AT_ONCE, last))
        for head in range(weights.shape[1]):
            column, end = head * width, (head + 1) * width
            shift = column if x.shape[1] == width else 0
            while column < end:
                rest = end - column
                if HAS_AVX512 and rest > 192:
                    column += _sum_tile(v.zeros(256), None, job, rows, head, column, shift, rest)
                elif HAS_AVX512 and rest > 128:
                    column += _sum_tile(v.zeros(128), v.zeros(64), job, rows, head, column, shift, rest)
                elif HAS_AVX512 and rest > 64:
                    column += _sum_tile(v.zeros(128), None, job, rows, head, column, shift, rest)
                elif rest > 32 + REGISTER:
                    column += _sum_tile(v.zeros(64), None, job, rows, head, column, shift, rest)
                elif rest > 32:
                    column += _sum_tile(v.zeros(32), v.zeros(REGISTER), job, rows, head, column, shift, rest)
                elif rest > REGISTER:
                    column += _sum_tile(v.zeros(32), None, job, rows, head, column, shift, rest)
                elif HAS_AVX512 and rest > 8:
                    column += _sum_tile(v.zeros(16), None, job, rows, head, column, shift, rest)
                else:
                    column += _sum_tile(v.zeros(8), None, job, rows, head, column, shift, rest)


@kernel
def _sum_narrow_heads(
    first: int, last: int, indptr: Any, indices: Any, heads: Any, weights: Any, x: Any, base: Any, out: Any
) -> None:
    """Several heads in one pass. `heads` names each column's."""
    width, final, zeros = x.shape[1], len(indices) - 1, v.zeros(64)
    for row in range(first, last):
        for column in range(0, width, 64):
            total = zeros
            for edge in range(get(indptr, row), get(indptr, row + 1)):
                if x.size > _CACHED:
                    v.prefetch(v.zeros(80), x, get(indices, min(edge + _AHEAD, final)) * width + column)
                by_head = v.load_over(v.zeros(REGISTER), weights, edge * weights.shape[1])
                source = v.load_over(zeros, x, get(indices, edge) * width + column)
                total = v.multiply_add(v.pick(zeros, by_head, heads, column), source, total)
            _finish(total, base, out, row * width + column, width - column)


def edge_dots(rows: Rows, by_row: Tensor, by_source: Tensor, heads: int) -> Tensor:
    out = empty(rows.entries, heads)
    bounds = threads.edge_ranges(rows.indptr, by_row.shape[1])
    threads.run(_dot_rows, bounds, rows.indptr, rows.indices, reading(by_row), reading(by_source), writing(out))
    return out


@inline
def _dot_tile(like: Any, job: Any, row: int, head: int, column: int, shift: int, count: int) -> int:
    indptr, indices, by_row, by_source, out = job
    heads, stride, final = out.shape[1], by_source.shape[1], len(indices) - 1
    own = v.head(v.load_over(like, by_row, row * by_row.shape[1] + column), count)
    for edge in range(get(indptr, row), get(indptr, row + 1)):
        if by_source.size > _CACHED:
            ahead = get(indices, min(edge + _AHEAD, final)) * stride + column - shift
            v.prefetch(like, by_source, ahead)
            v.prefetch(v.zeros(1), by_source, ahead + min(count, v.lanes(like)) - 1)
        source = v.load_over(like, by_source, get(indices, edge) * stride + column - shift)
        dot = v.add_lanes(v.multiply(own, source))
        put(out, edge * heads + head, get(out, edge * heads + head) + dot)
    return v.lanes(like)


@kernel
def _dot_rows(first: int, last: int, indptr: Any, indices: Any, by_row: Any, by_source: Any, out: Any) -> None:
    job = indptr, indices, by_row, by_source, out
    heads = out.shape[1]
    width = by_row.shape[1] // heads
    for slot in range(indptr[first] * heads, indptr[last] * heads):
        put(out, slot, ZERO)
    for row in range(first, last):
        for head in range(heads):
            column, end = head * width, (head + 1) * width
            shift = column if by_source.shape[1] == width else 0
            while column < end:
                if HAS_AVX512 and end - column > 128:
                    column += _dot_tile(v.zeros(256), job, row, head, column, shift, end - column)
                elif end - column > 16:
                    column += _dot_tile(v.zeros(64), job, row, head, column, shift, end - column)
                elif end - column > 8:
                    column += _dot_tile(v.zeros(16), job, row, head, column, shift, end - column)
                else:
                    column += _dot_tile(v.zeros(8), job, row, head, column, shift, end - column)
    total = ZERO
    for slot in range(indptr[first] * heads, indptr[last] * heads):
        total += get(out, slot)
    if total != total:
        _dot_rows_singly(first, last, job)


@inline
def _dot_rows_singly(first: int, last: int, job: Any) -> None:
    """A tile multiplies what follows its row by 0, so a NaN there spreads. This slower way reads no further."""
    indptr, indices, by_row, by_source, out = job
    heads, stride = out.shape[1], by_source.shape[1]
    width = by_row.shape[1] // heads
    for row in range(first, last):
        for edge in range(get(indptr, row), get(indptr, row + 1)):
            for head in range(heads):
                own, source = (row * heads + head) * width, get(indices, edge) * stride
                source, dot = source + (0 if stride == width else head * width), ZERO
                for column in range(width):
                    dot += get(by_row, own + column) * get(by_source, source + column)
                put(out, edge * heads + head, dot)


def maximum(rows: Rows, present: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    width = x.shape[1]
    out, winners = empty(rows.count, width, dtype=x.dtype), empty(rows.count, width, dtype=torch.int32)
    arguments = rows.indptr, rows.indices, reading(present), reading(x), writing(out), writing(winners)
    threads.run(_max_rows, threads.edge_ranges(rows.indptr, 2 * width), *arguments)
    return out, winners


@kernel
def _max_rows(first: int, last: int, indptr: Any, indices: Any, present: Any, x: Any, out: Any, winners: Any) -> None:
    width, final = x.shape[1], len(indices) - 1
    for row in range(first, last):
        for slot in range(row * width, (row + 1) * width):
            put(out, slot, ZERO)
            put(winners, slot, -1)
        for edge in range(indptr[row], indptr[row + 1]):
            source = get(indices, edge)
            v.prefetch(v.zeros(64), x, get(indices, min(edge + _AHEAD, final)) * width)
            if get(present, edge) == 0:
                continue
            for column in range(width):
                slot = row * width + column
                value, best, winner = get(x, source * width + column), get(out, slot), get(winners, slot)
                wins = (value > best) | (winner < 0) | (value != value)  # NaN wins, so that it shows.
                put(out, slot, value if wins else best)
                put(winners, slot, source if wins else winner)


def route_to_winners(gradient: Tensor, winners: Tensor, num_sources: int) -> Tensor:
    rows, width = gradient.shape
    out = empty(num_sources, width).zero_()
    threads.run(
        _route_columns, threads.even_ranges(width, 8 * rows, 32), reading(gradient), reading(winners), writing(out)
    )
    return out.to(gradient.dtype)


@kernel
def _route_columns(first: int, last: int, gradient: Any, winners: Any, out: Any) -> None:
    rows, width = gradient.shape
    for row in range(rows):
        for column in range(first, last):
            winner = get(winners, row * width + column)
            if winner >= 0:
                put(
                    out,
                    winner * width + column,
                    get(out, winner * width + column) + get(gradient, row * width + column),
                )
