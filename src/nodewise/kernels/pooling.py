"""Maxima over each row's sources."""

from typing import Any

import torch
from torch import Tensor

from nodewise.kernels import threads
from nodewise.kernels import vectors as v
from nodewise.kernels.compiler import kernel
from nodewise.kernels.memory import empty, reading, writing
from nodewise.kernels.rows import Rows
from nodewise.kernels.scalars import ZERO, get, put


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
            v.prefetch(v.zeros(64), x, get(indices, min(edge + v.AHEAD, final)) * width)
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
