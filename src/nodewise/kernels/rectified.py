"""Matrix products that skip the zeros of a dense matrix H.

After ReLU and dropout, most of a hidden layer is zero. All three products of a linear layer can pass over those zeros:
H·W, Hᵀ·G and, because a zero output of ReLU takes no gradient, G·Wᵀ. The results are exact.

H is cut into blocks, and each block's non-zeros are listed. The other operand is copied, one panel at a time, to a
buffer that fits the first-level cache, where each non-zero costs one run of multiply-adds.
An output or a gradient may have fewer rows than H. It then stands for H's first rows.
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
from nodewise.kernels.scalars import ZERO, get, put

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
def _list_rows(h: Any, first: int, rows: int, listing: Any) -> None:
    """List the non-zeros of some rows, with one segment for each block of columns and row."""
    starts, places, values = listing
    width, count, segment = h.shape[1], 0, 0
    for block in range(0, width, _DEPTH):
        for row in range(first, first + rows):
            put(starts, segment, count)
            segment += 1
            v.prefetch(v.zeros(_DEPTH), h, (row + 8) * width + block)
            for place in range(0, min(_DEPTH, width - block), 8):
                eight = v.head(v.load_over(v.zeros(8), h, row * width + block + place), width - block - place)
                count += v.store_nonzeros(eight, place, values, places, count)
    put(starts, segment, count)


@kernel
def _transpose_rows(h: Any, first: int, rows: int, out: Any) -> None:
    """out[column, r] = h[first + r, column], with zeros for r ≥ rows."""
    width, height = out.shape
    for start in range(0, height, 8):
        for column in range(width):
            for row in range(start, start + 8):
                value = get(h, (first + min(row, rows - 1)) * width + column)
                put(out, column * height + row, value if row < rows else ZERO)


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


def multiply(h: Tensor, weights: Sequence[Tensor], rows: Sequence[int]) -> list[Tensor]:
    """H[:n]·W for each W and n."""
    source = reading(h)
    outs = [empty(count, weight.shape[1], dtype=h.dtype) for weight, count in zip(weights, rows, strict=True)]
    pairs = [(reading(weight), writing(out)) for weight, out in zip(weights, outs, strict=True)]

    def over_range(first: int, last: int) -> None:
        listing, panel, sums = _listing(h.shape[1]), _aligned(_DEPTH, LANES), _aligned(_ROWS, LANES)
        for start in range(first, last, _ROWS):
            count = min(_ROWS, last - start)
            _list_rows(source, start, count, listing)
            for weight, out in pairs:
                if start < len(out):
                    _multiply_rows(start, count, listing, weight, panel, sums, out)

    threads.run(over_range, threads.even_ranges(max(rows), 16 * h.shape[1], _ROWS))
    return outs


@kernel
def _add_outer(first: int, listing: Any, gradient: Any, panel: Any, sums: Any) -> None:
    for index in range(len(sums)):
        for block in range(_ROWS // _DEPTH):
            _fill_panel(panel, gradient, first + block * _DEPTH, index * LANES)
            _add_product(listing, block, sums.shape[1], panel, sums[index], False)


def weight_gradients(h: Tensor, gradients: Sequence[Tensor]) -> list[Tensor]:
    """Hᵀ·G for each G, in float32."""
    width, source, arrays = h.shape[1], reading(h), [reading(gradient) for gradient in gradients]

    def over_range(first: int, last: int) -> list[Tensor]:
        listing, panel, transposed = _listing(width), _aligned(_DEPTH, LANES), _aligned(width, _ROWS)
        totals = [empty(-(-array.shape[1] // LANES), width, LANES) for array in arrays]
        for total in totals:
            total.numpy().fill(0)
        for start in range(first, last, _ROWS):
            _transpose_rows(source, start, min(_ROWS, last - start), transposed)
            _list_rows(reading(transposed), 0, width, listing)
            for array, total in zip(arrays, totals, strict=True):
                if start < len(array):
                    _add_outer(start, listing, array, panel, total.numpy())
        return totals

    # Each range keeps its own totals, so there are few.
    parts = threads.run(over_range, threads.even_ranges(len(h), 16 * width, _ROWS * -(-len(h) // (16 * _ROWS))))
    return [
        sum(totals[1:], totals[0]).transpose(0, 1).flatten(1)[:, : array.shape[1]]
        for array, totals in zip(arrays, zip(*parts, strict=True), strict=True)
    ]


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
def _scatter_dots(first: int, rows: int, listing: Any, sums: Any, out: Any) -> None:
    """Write the finished dot products among zeros, and clear the partial sums."""
    starts, places, _ = listing
    width = out.shape[1]
    for slot in range(first * width, (first + rows) * width):
        put(out, slot, ZERO)
    for block in range(-(-width // _DEPTH)):
        for row in range(rows):
            origin = (first + row) * width + block * _DEPTH
            for entry in range(get(starts, block * rows + row), get(starts, block * rows + row + 1)):
                put(out, origin + get(places, entry), v.add_lanes(v.load(v.zeros(8), sums, entry * 8)))
                v.store(v.zeros(8), sums, entry * 8, 8)


def input_gradient(h: Tensor, gradients: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    """Σ G·Wᵀ where H is not zero, and zero elsewhere."""
    width, source, out = h.shape[1], reading(h), empty(*h.shape, dtype=h.dtype)
    pairs = [(reading(gradient), reading(weight)) for gradient, weight in zip(gradients, weights, strict=True)]

    def over_range(first: int, last: int) -> None:
        listing, panel, sums = _listing(width), _aligned(_DEPTH, LANES), _aligned(_ROWS * width, 8)
        cleared = 0
        for start in range(first, last, _ROWS):
            count = min(_ROWS, last - start)
            _list_rows(source, start, count, listing)
            entries = listing[0][count * -(-width // _DEPTH)]
            sums[cleared:entries], cleared = 0, max(cleared, entries)
            for gradient, weight in pairs:
                if start < len(gradient):
                    _add_dots(start, count, listing, gradient, weight, panel, sums)
            _scatter_dots(start, count, listing, sums, writing(out))

    threads.run(over_range, threads.even_ranges(len(h), 16 * width, _ROWS))
    return out
