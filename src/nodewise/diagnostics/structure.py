"""Figures that depend on the edges alone."""

import numpy as np
import scipy.sparse as sp
from scipy.special import log_ndtr

from nodewise.diagnostics.record import DegreeBin
from nodewise.graph import Graph


def adjacency(graph: Graph) -> sp.csr_array:
    """The symmetric 0/1 matrix of neighbours."""
    matrix = graph.undirected.to_scipy()
    return sp.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), shape=matrix.shape)


def degree_histogram(degrees: np.ndarray) -> tuple[DegreeBin, ...]:
    """Bins of 0, 1, 2 to 3, 4 to 7 and so on."""
    counts = np.bincount(np.frexp(degrees)[1]).tolist()
    return tuple(DegreeBin(2**power // 2, 2**power - 1, count) for power, count in enumerate(counts))


def aggregator_noise(graph: Graph) -> dict[str, float | None]:
    """What each aggregator leaves of independent noise of power 1, as the mean over the nodes that have neighbours.

    It is Σ_j a_ij² for `mean`, `sum` and `gcn` (S̃, the node itself included). For `max`, which refuses weights, it is
    the mean square of the largest of d normal draws. Every figure is None if there are no edges.
    """
    graph = graph.undirected
    if not graph.num_edges:
        return dict.fromkeys(("mean", "sum", "gcn", "max"))
    degrees = np.diff(graph.indptr)
    linked = degrees > 0

    def power(matrix: Graph) -> float:
        squares = np.square(matrix.values, dtype=np.float64)
        return float(np.bincount(matrix.destinations, squares, graph.num_nodes)[linked].mean())

    return {
        "mean": power(graph.normalized("row")),
        "sum": power(graph),
        "gcn": power(graph.with_self_loops.normalized("symmetric")),
        "max": _power_of_maximum(degrees[linked]) if graph.weights is None else None,
    }


def _power_of_maximum(degrees: np.ndarray) -> float:
    sizes, counts = np.unique(degrees, return_counts=True)
    grid = np.linspace(-8, 8, 321)
    density = np.exp((sizes[:, None] - 1) * log_ndtr(grid) - grid**2 / 2)
    return float(np.average(density @ grid**2 / density.sum(1), weights=counts))
