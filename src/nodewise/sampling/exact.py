"""Whole neighbourhoods."""

import numpy as np

from nodewise.graph import Graph


def rings(graph: Graph, targets: np.ndarray, hops: int) -> list[np.ndarray]:
    """The distinct `targets`, then the nodes one edge away from them in either direction, and so on up to `hops`."""
    reached = np.zeros(graph.num_nodes, bool)
    reached[targets] = True
    found = [targets]
    for _ in range(hops):
        near = np.zeros_like(reached)
        for direction in graph.directions:
            for _, block in direction.row_blocks(found[-1]):
                near[block.indices] = True
        found.append(np.flatnonzero(near & ~reached))
        reached |= near
    return found
