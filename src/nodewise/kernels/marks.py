"""Counts what a node's neighbours are marked with."""

from typing import Any

from nodewise.kernels.compiler import kernel
from nodewise.kernels.scalars import get, put


@kernel
def count_marks(indptr: Any, indices: Any, nodes: Any, starts: Any, marks: Any, counts: Any) -> None:
    """Add 1 to counts[k, m] for each source j of nodes[k], and each m in marks[starts[j]:starts[j + 1]]."""
    for row in range(len(nodes)):
        for edge in range(indptr[nodes[row]], indptr[nodes[row] + 1]):
            source = get(indices, edge)
            for entry in range(get(starts, source), get(starts, source + 1)):
                slot = row * counts.shape[1] + get(marks, entry)
                put(counts, slot, get(counts, slot) + 1)
