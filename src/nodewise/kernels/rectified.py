"""A norm, ReLU and dropout, fused with the matrix products that follow them.

After ReLU and dropout, most of a hidden layer H is zero. All three products of a linear layer can pass over those
zeros: H·W, Hᵀ·G and, because a zero output of ReLU takes no gradient, G·Wᵀ. The results are exact.

H is never stored. Each pass computes a few hundred of its rows at a time, and lists their non-zeros block by block.
The other operand is copied, one panel at a time, to a buffer that fits the first-level cache, where each non-zero
costs one run of multiply-adds. An output or a gradient may have fewer rows than H, and then stands for the first.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nodewise.kernels import threads
from nodewise.kernels import vectors as v
from nodewise.kernels.compiler import inline, kernel
from nodewise.kernels.memory import empty, reading, writing
from nodewise.kernels.normalization import Transform, backward_rows, transform_rows
from nodewise.kernels.scalars import get, put

LANES = 64  # A panel's width: eight AVX2 registers.
_DEPTH = 96  # A panel's height: 24 KiB.
_ROWS = 4 * _DEPTH  # Rows of H that are listed at once.


def _aligned(*shape: int) -> np.ndarray:
    return torch.empty(shape).numpy()  # PyTorch aligns to cache lines.


def _listing(width: int) -> tuple[np.ndarray, ...]:
    """Room for `_ROWS` rows: where each segment starts, and each non-zero's place in its block and its value."""
    segments, entries = _ROWS * -(-width // _DEPTH), _ROWS * width + 8
    return np.empty(segments + 2, np.int32), np.empty(entries, np.uint8), np.empty(entries, np.float32)


@kernel
def _list_rows(h: Any, listing: Any) -> None:
    """List the non-zeros, with one segment for each block of columns and row."""
    starts, places, values = listing
    (rows, width), count = h.shape, 0
    for block in range(-(-width // _DEPTH)):
        for row in range(rows):
            put(starts, block * rows + row, count)
            for column in range(block * _DEPTH, min(width, (block + 1) * _DEPTH), 8):
                eight = v.head(v.load_over(v.zeros(8), h, row * width + column), width - column)
                count += v.store_nonzeros(eight, column - block * _DEPTH, values, places, count)
    put(starts, -(-width // _DEPTH) * rows, count)


@kernel
def _transpose_listing(listing: Any, rows: int, width: int, transposed: Any) -> None:
    """List the same non-zeros by block of rows and column, with a counting sort."""
    starts, places, values = listing
    ends, new_places, new_values = transposed
    segments = _ROWS // _DEPTH * width
    for segment in range(segments + 2):
        put(ends, segment, 0)
    # Counts go two places ahead, so that filling a segment through `ends[segment + 1]` leaves its start behind.
    for filling in range(2):
        for block in range(-(-width // _DEPTH)):
            for row in range(rows):
                origin = row // _DEPTH * width + block * _DEPTH + 2 - filling
                for entry in range(get(starts, block * rows + row), get(starts, block * rows + row + 1)):
                    slot = get(ends, origin + get(places, entry))
                    put(ends, origin + get(places, entry), slot + 1)
                    if filling:
                        put(new_places, slot, row % _DEPTH)
                        put(new_values, slot, get(values, entry))
        for segment in range(2, 0 if filling else segments + 2):
            put(ends, segment, get(ends, segment) + get(ends, segment - 1))


@inline
def _fill_panel(panel: Any, matrix: Any, first: int, column: int) -> None:
    """Copy a panel of the matrix, with zeros where it overhangs."""
    height, width = matrix.shape
    for row in range(first, first + _DEPTH):
        vector = v.zeros(LANES)
        if row < height:
            vector = v.head(v.load_over(vector, matrix, row * width + column), width - column)
        v.store(vector, panel, (row - first) * LANES, LANES)


@inline
def _add_product(listing: Any, block: int, lines: int, panel: Any, sums: Any, fresh: bool) -> None:
    """Add one block of the listed lines, times the panel, to `sums`."""
    starts, places, values = listing
    for line in range(lines):
        total = v.zeros(LANES)
        if not fresh:
            total = v.load(total, sums, line * LANES)
        for entry in range(get(starts, block * lines + line), get(starts, block * lines + line + 1)):
            total = v.multiply_add(get(values, entry), v.load(total, panel, get(places, entry) * LANES), total)
        v.store(total, sums, line * LANES, LANES)


@kernel
def _multiply_rows(first: int, rows: int, listing: Any, weight: Any, panel: Any, sums: Any, out: Any) -> None:
    length, width = weight.shape
    for column in range(0, width, LANES):
        for block in range(-(-length // _DEPTH)):
            _fill_panel(panel, weight, block * _DEPTH, column)
            _add_product(listing, block, rows, panel, sums, block == 0)
        for row in range(min(rows, len(out) - first)):
            v.store(v.load(v.zeros(LANES), sums, row * LANES), out, (first + row) * width + column, width - column)


def multiply(x: Tensor, how: Transform, weights: Sequence[Tensor], rows: Sequence[int]) -> list[Tensor]:
    """H[:n]·W for each W and n, where H is x transformed."""
    source, width = reading(x), x.shape[1]
    outs = [empty(count, weight.shape[1], dtype=x.dtype) for weight, count in zip(weights, rows, strict=True)]
    pairs = [(reading(weight), writing(out)) for weight, out in zip(weights, outs, strict=True)]

    def over_range(first: int, last: int) -> None:
        h, listing = _aligned(_ROWS, width), _listing(width)
        panel, sums = _aligned(_DEPTH, LANES), _aligned(_ROWS, LANES)
        for start in range(first, last, _ROWS):
            count = min(_ROWS, last - start)
            transform_rows(start, source[start : start + count], *how, h)
            _list_rows(h[:count], listing)
            for weight, out in pairs:
                if start < len(out):
                    _multiply_rows(start, count, listing, weight, panel, sums, out)

    threads.run(over_range, _ranges(max(rows), width))
    return outs


def _ranges(rows: int, width: int) -> list[int]:
    """Each range has its own buffers, so there are few."""
    return threads.even_ranges(rows, 16 * width, _ROWS * -(-max(rows, 1) // (32 * _ROWS)))


@kernel
def _add_outer(first: int, listing: Any, gradient: Any, panel: Any, sums: Any) -> None:
    for index in range(len(sums)):
        for block in range(_ROWS // _DEPTH):
            _fill_panel(panel, gradient, first + block * _DEPTH, index * LANES)
            _add_product(listing, block, sums.shape[1], panel, sums[index], False)


@kernel
def _add_dots(first: int, rows: int, listing: Any, gradient: Any, weight: Any, panel: Any, sums: Any) -> None:
    """For each listed H[r, k], add G[r]·W[k] to its eight partial sums."""
    starts, places, _ = listing
    length, width = weight.shape
    for block in range(-(-length // _DEPTH)):
        for column in range(0, width, LANES):
            _fill_panel(panel, weight, block * _DEPTH, column)
            for row in range(min(rows, len(gradient) - first)):
                v.prefetch(v.zeros(LANES), gradient, (first + row + 4) * width + column)
                own = v.head(v.load_over(v.zeros(LANES), gradient, (first + row) * width + column), width - column)
                for entry in range(get(starts, block * rows + row), get(starts, block * rows + row + 1)):
                    other = v.load(own, panel, get(places, entry) * LANES)
                    v.store(v.fold_products(own, other, v.load(v.zeros(8), sums, entry * 8)), sums, entry * 8, 8)


@kernel
def _scatter_dots(rows: int, listing: Any, sums: Any, h: Any) -> None:
    """Replace H's non-zeros by their finished dot products, and clear the partial sums."""
    starts, places, _ = listing
    width = h.shape[1]
    for block in range(-(-width // _DEPTH)):
        for row in range(rows):
            for entry in range(get(starts, block * rows + row), get(starts, block * rows + row + 1)):
                dot = v.add_lanes(v.load(v.zeros(8), sums, entry * 8))
                put(h, row * width + block * _DEPTH + get(places, entry), dot)
                v.store(v.zeros(8), sums, entry * 8, 8)


def backward(
    x: Tensor, how: Transform, weights: Sequence[Tensor], gradients: Sequence[Tensor]
) -> tuple[Tensor, np.ndarray, list[Tensor]]:
    """What `normalization.transform_backward` returns, and the gradient of each weight."""
    out, width = empty(*x.shape, dtype=x.dtype), x.shape[1]
    source, target = reading(x), writing(out)
    pairs = [(reading(weight), reading(gradient)) for weight, gradient in zip(weights, gradients, strict=True)]

    def over_range(first: int, last: int) -> list[np.ndarray]:
        h, panel, listing, transposed = (
            _aligned(_ROWS, width),
            _aligned(_DEPTH, LANES),
            _listing(width),
            _listing(width),
        )
        dots, cleared = _aligned(_ROWS * width, 8), 0
        column_sums = np.zeros((2, width), np.float32)
        totals = [_aligned(-(-weight.shape[1] // LANES), width, LANES) for weight, _ in pairs]
        for total in totals:
            total.fill(0)
        for start in range(first, last, _ROWS):
            count, rows = min(_ROWS, last - start), slice(start, min(start + _ROWS, last))
            transform_rows(start, source[rows], *how, h)
            _list_rows(h[:count], listing)
            _transpose_listing(listing, count, width, transposed)
            entries = listing[0][count * -(-width // _DEPTH)]
            dots[cleared:entries], cleared = 0, max(cleared, entries)
            for (weight, gradient), total in zip(pairs, totals, strict=True):
                if start < len(gradient):
                    _add_outer(start, transposed, gradient, panel, total)
                    _add_dots(start, count, listing, gradient, weight, panel, dots)
            _scatter_dots(count, listing, dots, h)
            backward_rows(start, source[rows], *how, reading(h), target[rows], *column_sums)
        return [column_sums, *totals]

    column_sums, *totals = (sum(parts) for parts in zip(*threads.run(over_range, _ranges(len(x), width)), strict=True))
    by_weight = (torch.from_numpy(total).transpose(0, 1).flatten(1) for total in totals)
    trimmed = [each[:, : weight.shape[1]] for each, weight in zip(by_weight, weights, strict=True)]
    return out, np.asarray(column_sums), trimmed
