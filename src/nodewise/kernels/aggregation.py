"""Weighted sums over each row's sources."""

from typing import Any

import numpy as np
from torch import Tensor

from nodewise.kernels import threads
from nodewise.kernels import vectors as v
from nodewise.kernels.compiler import inline, kernel
from nodewise.kernels.memory import empty, reading, writing
from nodewise.kernels.processor import HAS_AVX512, REGISTER
from nodewise.kernels.rows import Rows
from nodewise.kernels.scalars import get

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
    scattered, taken = x.size > v.CACHED, lanes if more is None else lanes + v.lanes(more)
    for row in rows:
        total, extra = zeros, more
        for edge in range(get(indptr, row), get(indptr, row + 1)):
            if scattered:
                ahead = get(indices, min(edge + v.AHEAD, final)) * stride + column - shift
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
                if x.size > v.CACHED:
                    v.prefetch(v.zeros(80), x, get(indices, min(edge + v.AHEAD, final)) * width + column)
                by_head = v.load_over(v.zeros(REGISTER), weights, edge * weights.shape[1])
                source = v.load_over(zeros, x, get(indices, edge) * width + column)
                total = v.multiply_add(v.pick(zeros, by_head, heads, column), source, total)
            _finish(total, base, out, row * width + column, width - column)
