"""Matrix products that pass over the zeros of a hidden layer.

After ReLU and dropout, most of a hidden layer H is zero. All three products of a linear layer can pass over those
zeros: H·W, Hᵀ·G and, because a zero output of ReLU takes no gradient, G·Wᵀ. The results are exact.

Each block of H has its non-zeros listed. The other operands lie side by side, cut into panels that fit the first-level
cache, where each non-zero costs one run of multiply-adds.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nodewise.kernels import vectors as v
from nodewise.kernels.compiler import inline, kernel
from nodewise.kernels.memory import aligned, reading
from nodewise.kernels.scalars import get, put

LANES = 64  # A panel's width: eight AVX2 registers.
_DEPTH = 96  # A panel's height: 24 KiB.
_PANEL = _DEPTH * LANES
_ROWS = 4 * _DEPTH  # Rows of H that are listed at once.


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
def _add_line(listing: Any, segment: int, panels: Any, origin: int, line: int, total: Any) -> Any:
    """Add a listed segment times the panel at `origin`. Each line also fetches a little of the panel after it."""
    starts, places, values = listing
    v.prefetch(v.zeros(16), panels, origin + _PANEL + min(line, _ROWS) * 16)
    for entry in range(get(starts, segment), get(starts, segment + 1)):
        total = v.multiply_add(get(values, entry), v.load(total, panels, origin + get(places, entry) * LANES), total)
    return total


@kernel
def _multiply_rows(first: int, rows: int, listing: Any, panels: Any, offset: int, sums: Any, out: Any) -> None:
    """If this output starts in the middle of a panel, the one before it has left that panel's result in `sums`."""
    blocks, width, zeros = panels.shape[1] // _DEPTH, out.shape[1], v.zeros(LANES)
    for index in range(offset // LANES, -(-(offset + width) // LANES)):
        skipped = max(offset - index * LANES, 0)
        column = index * LANES + skipped - offset
        for block in range(0 if skipped else blocks):
            for row in range(rows):
                total = zeros
                if block:
                    total = v.load(zeros, sums, row * LANES)
                else:
                    v.prefetch(zeros, out, (first + row) * width + column)
                total = _add_line(listing, block * rows + row, panels, (index * blocks + block) * _PANEL, row, total)
                v.store(total, sums, row * LANES, LANES)
        for row in range(min(rows, len(out) - first)):
            result = v.load(zeros, sums, row * LANES + skipped)
            v.store(result, out, (first + row) * width + column, min(LANES - skipped, width - column))


@kernel
def _pack_rows(first: int, gradient: Any, offset: int, packed: Any) -> None:
    """Copy rows of a gradient to their place in (panels, _ROWS, LANES), with zeros to the end of their last panel."""
    height, width = gradient.shape
    for row in range(_ROWS):
        for index in range(offset // LANES, -(-(offset + width) // LANES)):
            skipped, vector = max(offset - index * LANES, 0), v.zeros(LANES)
            column = index * LANES + skipped - offset
            if first + row < height:
                vector = v.load_over(vector, gradient, (first + row) * width + column)
            if width - column < LANES:
                vector = v.head(vector, width - column)
            v.store(vector, packed, (index * _ROWS + row) * LANES + skipped, LANES - skipped)


@kernel
def _add_outer(listing: Any, packed: Any, sums: Any) -> None:
    """Add Hᵀ·G to the sums of shape (panels, inputs, LANES)."""
    lines, blocks = sums.shape[1], _ROWS // _DEPTH
    for index in range(len(packed)):
        for block in range(blocks):
            for line in range(lines):
                total = v.load(v.zeros(LANES), sums, (index * lines + line) * LANES)
                total = _add_line(listing, block * lines + line, packed, (index * blocks + block) * _PANEL, line, total)
                v.store(total, sums, (index * lines + line) * LANES, LANES)


@kernel
def _add_dots(rows: int, listing: Any, packed: Any, panels: Any, sums: Any) -> None:
    """For each listed H[r, k], add G[r]·W[k] to its eight partial sums."""
    starts, places, _ = listing
    blocks = panels.shape[1] // _DEPTH
    for block in range(blocks):
        for index in range(len(packed)):
            origin = (index * blocks + block) * _PANEL
            for row in range(rows):
                v.prefetch(v.zeros(16), panels, origin + blocks * _PANEL + row * 16)
                own = v.load(v.zeros(LANES), packed, (index * _ROWS + row) * LANES)
                for entry in range(get(starts, block * rows + row), get(starts, block * rows + row + 1)):
                    other = v.load(own, panels, origin + get(places, entry) * LANES)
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


class Products:
    """`fused.Products` for an H that is mostly zero."""

    dtype, height = torch.float32, _ROWS

    def __init__(self, weights: Sequence[Tensor], dtype: torch.dtype, rows: Sequence[int], backward: bool) -> None:
        """The weights go side by side into (panels, inputs, LANES). Those with most rows come first."""
        order = sorted(range(len(weights)), key=lambda index: -rows[index])
        joined = torch.cat([weights[index].detach() for index in order], 1)
        padded = functional.pad(joined, (0, -joined.shape[1] % LANES, 0, -len(joined) % _DEPTH))
        self.panels, self.width = reading(padded.unflatten(1, (-1, LANES)).transpose(0, 1)), len(joined)
        offsets = accumulate((weights[index].shape[1] for index in order), initial=0)
        self.offsets = dict(zip(order, offsets, strict=False))

    def multiply(self, blocks: Iterable[tuple[int, np.ndarray]], outs: Sequence[np.ndarray]) -> None:
        listing, sums = _listing(self.width), aligned(_ROWS + 1, LANES)
        for first, h in blocks:
            _list_rows(h, listing)
            for index, offset in self.offsets.items():
                if first < len(outs[index]):
                    _multiply_rows(first, len(h), listing, self.panels, offset, sums, outs[index])

    def backward(
        self, blocks: Iterable[tuple[int, np.ndarray]], gradients: Sequence[np.ndarray], finish: Callable[..., None]
    ) -> list[np.ndarray]:
        width, panels = self.width, self.panels
        packed, dots = aligned(len(panels), _ROWS, LANES), aligned(_ROWS * width, 8)
        listing, transposed, total, cleared = _listing(width), _listing(width), aligned(len(panels), width, LANES), 0
        total.fill(0)
        for first, h in blocks:
            _list_rows(h, listing)
            _transpose_listing(listing, len(h), width, transposed)
            entries, used = listing[0][len(h) * -(-width // _DEPTH)], 0
            dots[cleared:entries], cleared = 0, max(cleared, entries)
            for index, offset in self.offsets.items():
                if first < len(gradients[index]):
                    _pack_rows(first, gradients[index], offset, packed)
                    used = -(-(offset + gradients[index].shape[1]) // LANES)
            _add_outer(transposed, packed[:used], total)
            _add_dots(len(h), listing, packed[:used], panels, dots)
            _scatter_dots(len(h), listing, dots, h)
            finish(first, h)
        joined = total.transpose(1, 0, 2).reshape(width, -1)
        return [joined[:, self.offsets[index] :][:, : each.shape[1]] for index, each in enumerate(gradients)]
