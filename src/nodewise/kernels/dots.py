"""Dot products along edges."""

from typing import Any

from torch import Tensor

from nodewise.kernels import threads
from nodewise.kernels import vectors as v
from nodewise.kernels.compiler import inline, kernel
from nodewise.kernels.memory import empty, reading, writing
from nodewise.kernels.processor import HAS_AVX512
from nodewise.kernels.rows import Rows
from nodewise.kernels.scalars import ZERO, get, put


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
        if by_source.size > v.CACHED:
            ahead = get(indices, min(edge + v.AHEAD, final)) * stride + column - shift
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
