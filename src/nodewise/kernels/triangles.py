"""Counts triangles."""

from typing import Any

from nodewise.kernels.compiler import kernel
from nodewise.kernels.scalars import get, put


@kernel
def count_triangles(indptr: Any, indices: Any, marks: Any, counts: Any) -> None:
    """Add each triangle to its three nodes, in a graph that lists each edge once and has no cycle. `marks` is all 0."""
    for first in range(len(indptr) - 1):
        for entry in range(get(indptr, first), get(indptr, first + 1)):
            put(marks, get(indices, entry), 1)
        for entry in range(get(indptr, first), get(indptr, first + 1)):
            second, found = get(indices, entry), 0
            for other in range(get(indptr, second), get(indptr, second + 1)):
                third = get(indices, other)
                closed = get(marks, third)
                put(counts, third, get(counts, third) + closed)
                found += closed
            put(counts, first, get(counts, first) + found)
            put(counts, second, get(counts, second) + found)
        for entry in range(get(indptr, first), get(indptr, first + 1)):
            put(marks, get(indices, entry), 0)
