"""Sums over each row's sources, and dot products along edges.

A program sums several segments of about equal length side by side, so neither a hub nor a leaf leaves threads idle.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nodewise.kernels.gpu.launching import DEPTH, lanes, launch, lines
from nodewise.kernels.gpu.scalars import own_lines
from nodewise.kernels.rows import Rows


def weighted_sum(
    rows: Rows, weights: Tensor, x: Tensor, base: Tensor | None = None, out: Tensor | None = None, shared: bool = False
) -> Tensor:
    heads = weights.shape[1]
    out = x.new_empty(rows.count, x.shape[1] * (heads if shared else 1)) if out is None else out
    return _sum_levels(rows, rows.sources, weights, x, base, out, heads)


def row_sums(rows: Rows, values: Tensor, at: Tensor | None = None) -> Tensor:
    """The sum of each row's own `values`, or of those `at` its entries."""
    return _sum_levels(rows, at, None, values, None, values.new_empty(rows.count, values.shape[1]), 1)


def _sum_levels(
    rows: Rows, sources: Tensor | None, weights: Tensor | None, x: Tensor, base: Tensor | None, out: Tensor, heads: int
) -> Tensor:
    for *segments, spilled in rows.levels:
        count, width = len(segments[0]), out.shape[1] // heads
        spill, columns = out.new_empty(max(1, spilled), out.shape[1], dtype=torch.float32), lanes(width)
        side_by_side, tiles = lines(DEPTH * columns // 2), triton.cdiv(width, columns)
        launch(
            _sum_segments, triton.cdiv(count, side_by_side) * heads * tiles,
            *segments, count, sources, weights, x, base, out, spill, heads, width, tiles,
            SHARED=x.shape[1] != out.shape[1], LINES=side_by_side, DEPTH=DEPTH, COLUMNS=columns,
        )  # fmt: skip
        sources, weights, x, heads = None, None, spill, 1
    return out


@triton.jit(do_not_specialize=["count", "heads", "tiles"])
def _sum_segments(
    starts: tl.tensor, lengths: tl.tensor, rows: tl.tensor, slots: tl.tensor, count: tl.tensor,
    sources: tl.tensor, weights: tl.tensor, x: tl.tensor, base: tl.tensor, out: tl.tensor, spill: tl.tensor,
    heads: tl.tensor, width: tl.tensor, tiles: tl.tensor,
    SHARED: tl.constexpr, LINES: tl.constexpr, DEPTH: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    program = tl.program_id(0)
    segment, head = own_lines(program // (heads * tiles), LINES), program // tiles % heads
    column, real = program % tiles * COLUMNS + tl.arange(0, COLUMNS), segment < count
    start, length = tl.load(starts + segment, real, 0), tl.load(lengths + segment, real, 0).to(tl.int32)
    total, longest, done = tl.zeros((LINES, DEPTH, COLUMNS), tl.float32), tl.max(length), 0
    while done < longest:
        place = done + tl.arange(0, DEPTH)[None, :]
        edge, present = start[:, None] + place, place < length[:, None]
        source = edge
        if sources is not None:
            source = tl.load(sources + edge, present, 0).to(tl.int64)
        if not SHARED:
            source = source * heads + head
        inside = present[:, :, None] & (column < width)[None, None, :]
        sent = tl.load(x + source[:, :, None] * width + column[None, None, :], inside, 0).to(tl.float32)
        if weights is not None:
            sent *= tl.load(weights + edge * heads + head, present, 0)[:, :, None]
        total += sent
        done += DEPTH
    sums, inside = tl.sum(total, 1), real[:, None] & (column < width)[None, :]
    row, slot = tl.load(rows + segment, real, 0)[:, None], tl.load(slots + segment, real, 0)[:, None]
    tl.store(spill + (slot * heads + head) * width + column[None, :], sums, inside & (slot >= 0))
    target = (row * heads + head) * width + column[None, :]
    if base is not None:
        sums += tl.load(base + target, inside & (slot < 0), 0).to(tl.float32)
    tl.store(out + target, sums.to(out.dtype.element_ty), inside & (slot < 0))


def edge_dots(rows: Rows, by_row: Tensor, by_source: Tensor, heads: int) -> Tensor:
    out, width = by_row.new_empty(rows.entries, heads, dtype=torch.float32), by_row.shape[1] // heads
    columns = lanes(width)
    launch(
        _dot_edges, triton.cdiv(rows.entries, lines(columns)) * heads,
        rows.destinations, rows.sources, rows.entries, by_row, by_source, out, heads, width,
        SHARED=by_source.shape[1] != by_row.shape[1], LINES=lines(columns), COLUMNS=columns,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["count", "heads"])
def _dot_edges(
    destinations: tl.tensor, sources: tl.tensor, count: tl.tensor, by_row: tl.tensor, by_source: tl.tensor,
    out: tl.tensor, heads: tl.tensor, width: tl.tensor,
    SHARED: tl.constexpr, LINES: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    edge, head = own_lines(tl.program_id(0) // heads, LINES), tl.program_id(0) % heads
    row = tl.load(destinations + edge, edge < count, 0).to(tl.int64) * heads + head
    source = tl.load(sources + edge, edge < count, 0).to(tl.int64)
    if not SHARED:
        source = source * heads + head
    total, done = tl.zeros((LINES, COLUMNS), tl.float32), 0
    while done < width:
        column = done + tl.arange(0, COLUMNS)[None, :]
        inside = (edge < count)[:, None] & (column < width)
        own = tl.load(by_row + row[:, None] * width + column, inside, 0).to(tl.float32)
        total += own * tl.load(by_source + source[:, None] * width + column, inside, 0).to(tl.float32)
        done += COLUMNS
    tl.store(out + edge * heads + head, tl.sum(total, 1), edge < count)
