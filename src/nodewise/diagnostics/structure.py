"""Figures that depend on the edges alone."""

import numpy as np
import scipy
import scipy.sparse as sp

from nodewise.diagnostics.record import DegreeBin
from nodewise.graph import Graph, node_numbers
from nodewise.kernels.marks import count_marks


def _unweighted(graph: Graph) -> sp.csr_array:
    matrix = graph.to_scipy()
    matrix.data = matrix.data if graph.weights is None else np.ones_like(matrix.data)
    return matrix


def marked_neighbours(graph: Graph, marks: sp.csr_array, nodes: np.ndarray) -> np.ndarray:
    """For each of `nodes`, how many of its neighbours have each column of the 0/1 `marks`, which has a row a node."""
    plain, counts = graph.undirected, np.zeros((len(nodes), marks.shape[1]), np.int32)
    marks = sp.csr_array(marks != 0, shape=(graph.num_nodes, marks.shape[1]))
    numbers = (each.astype(np.int64) for each in (node_numbers(nodes, graph.num_nodes), marks.indptr, marks.indices))
    count_marks(plain.indptr, plain.indices, *numbers, counts)
    return counts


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

    own, plain, looped = 1 / (graph.in_degree.astype(np.float64) + 1), [], []
    for _, block in graph.row_blocks():
        squares = block.to_scipy()
        squares.data = np.square(squares.data, dtype=np.float64)
        plain.append(squares @ np.ones(graph.num_nodes))
        looped.append(squares @ own)
    total = np.concatenate(plain)[linked]
    return {
        "mean": float((total / graph.in_degree[linked].astype(np.float64) ** 2).mean()),
        "sum": float(total.mean()),
        "gcn": float((own * (np.concatenate(looped) + own))[linked].mean()),
        "max": _power_of_maximum(degrees[linked]) if graph.weights is None else None,
    }


def _power_of_maximum(degrees: np.ndarray) -> float:
    sizes, counts = np.unique(degrees, return_counts=True)
    grid = np.linspace(-8, 8, 321)
    density = np.exp((sizes[:, None] - 1) * scipy.special.log_ndtr(grid) - grid**2 / 2)
    return float(np.average(density @ grid**2 / density.sum(1), weights=counts))
