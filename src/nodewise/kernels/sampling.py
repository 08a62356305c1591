"""The samplers' inner loops. They are serial, so that one thread can sample while others train."""

from typing import Any

import numpy as np

from nodewise.kernels import vectors as v
from nodewise.kernels.compiler import kernel
from nodewise.kernels.scalars import below, draw, get, put

_AHEAD = 16


@kernel
def choose_entries(indptr: Any, nodes: Any, offsets: Any, seed: int, taken: Any, entries: Any, factors: Any) -> None:
    """Fill each node's slots with distinct random entries of its row (Floyd's method), and 1 / their chance.

    `taken` is all 0, as long as the longest row, and is left so.
    """
    for index in range(len(nodes)):
        v.prefetch(v.zeros(8), indptr, get(nodes, min(index + _AHEAD, len(nodes) - 1)))
        start, slot = get(indptr, get(nodes, index)), get(offsets, index)
        degree, count = get(indptr, get(nodes, index) + 1) - start, get(offsets, index + 1) - slot
        factor = np.float32(degree) / np.float32(count)
        for step in range(count):
            put(entries, slot + step, start + step)
            put(factors, slot + step, factor)
        if count == degree:
            continue
        key = draw(seed, get(nodes, index))
        for step in range(count):
            last = degree - count + step
            pick = below(draw(key, step), last + 1)
            pick += (last - pick) * get(taken, pick)  # No branch: it would be mispredicted.
            put(taken, pick, 1)
            put(entries, slot + step, start + pick)
        for step in range(count):
            put(taken, get(entries, slot + step) - start, 0)


@kernel
def entries_from(
    indptr: Any, indices: Any, nodes: Any, by_source: Any, offsets: Any, entries: Any, factors: Any
) -> int:
    """Keep the entries of the nodes' rows whose source has a factor above 0, and return their number."""
    count = 0
    for index in range(len(nodes)):
        put(offsets, index, count)
        for entry in range(indptr[nodes[index]], indptr[nodes[index] + 1]):
            factor = get(by_source, get(indices, entry))
            put(entries, count, entry)
            put(factors, count, factor)
            count += factor > 0  # No branch: it would be mispredicted.
    put(offsets, len(nodes), count)
    return count


@kernel
def renumber(indices: Any, entries: Any, position: Any, nodes: Any, count: int, out: Any) -> int:
    """Give each entry's source its place in `nodes`, appending those whose `position` is −1. Returns the new count."""
    for slot in range(len(entries)):
        v.prefetch(v.zeros(8), indices, get(entries, min(slot + 8 * _AHEAD, len(entries) - 1)))
        put(out, slot, get(indices, get(entries, slot)))
    for slot in range(len(entries)):
        source = get(out, slot)
        place = get(position, source)
        fresh = place < 0
        place = count if fresh else place  # No branch: it would be mispredicted.
        put(position, source, place)
        put(nodes, count, source)
        put(out, slot, place)
        count += fresh
    return count


@kernel
def sum_by_source(indptr: Any, indices: Any, values: Any, nodes: Any, sums: Any, sources: Any) -> int:
    """Add the values of the nodes' rows to `sums`, by source. List the sources that were 0, and return their number."""
    count = 0
    for node in nodes:
        for entry in range(get(indptr, node), get(indptr, node + 1)):
            source, value = get(indices, entry), get(values, entry)
            put(sources, count, source)
            count += (get(sums, source) == 0) & (value > 0)
            put(sums, source, get(sums, source) + value)
    return count


@kernel
def scale_to_totals(offsets: Any, entries: Any, weights: Any, totals: Any, factors: Any) -> None:
    """Scale each row's factors so that its entries' weights, times them, add up to its total."""
    for row in range(len(totals)):
        total = 0.0
        for slot in range(offsets[row], offsets[row + 1]):
            total += get(weights, get(entries, slot)) * get(factors, slot)
        for slot in range(offsets[row], offsets[row + 1] if total > 0 else 0):
            put(factors, slot, get(factors, slot) * np.float32(totals[row] / total))
