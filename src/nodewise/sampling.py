"""Cuts a graph down to what some nodes' outputs depend on."""

import numpy as np

from nodewise.graph import Graph


def neighbourhood(graph: Graph, targets: np.ndarray, hops: int) -> tuple[np.ndarray, list[int]]:
    """The nodes within `hops` edges of the distinct `targets`, nearest first, and how many lie within each distance."""
    reached = np.zeros(graph.num_nodes, bool)
    reached[targets] = True
    rings = [targets]
    for _ in range(hops):
        found = np.zeros_like(reached)
        for direction in graph.directions:
            found[direction.to_scipy()[rings[-1]].indices] = True
        rings.append(np.flatnonzero(found & ~reached))
        reached |= found
    return np.concatenate(rings), np.cumsum([len(ring) for ring in rings]).tolist()
