"""Local topology features: GraphWave (Donnat et al., KDD 2018) on each node's own neighbourhood."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from nodewise.errors import InputError
from nodewise.graph import Graph, node_numbers
from nodewise.kernels.wavelets import characteristic_functions

DEFAULT_CAP = 512
GRID = 10.0 * np.arange(1, 33)  # The values of t. The kernel needs multiples of the first.

_MAX_TAU = 1000
_SMALLEST_COEFFICIENT = 2e-8  # The largest t magnifies what the series leaves out.


def topology_features(
    graph: Graph, nodes: ArrayLike | None = None, *, hops: int = 2, tau: float = 0.5, cap: int = DEFAULT_CAP
) -> np.ndarray:
    """Describe the structural role of each of `nodes` (all by default), as float32 of shape (nodes, 64).

    A node's wavelet is ψ = exp(−τL) δ, with L = I − D^-½ A D^-½ of the subgraph induced by the nodes within `hops`.
    The columns are the real parts, then the imaginary parts, of mean_u exp(i·t·ψ_u) for t in `GRID`. They are not
    standardised. Edge weights count and directions don't.

    A neighbourhood holds at most `cap` nodes: nearer ones first, then by heavier edges, then by lower numbers.
    Below the cap, nodes with the same role get the same vector.
    """
    if hops < 1 or cap < 2:
        raise InputError(f"Topology features need hops of at least 1 and a cap of at least 2, not {hops} and {cap}.")
    if not 0 < tau <= _MAX_TAU:
        raise InputError(f"tau must be above 0 and at most {_MAX_TAU}, not {tau}. Try 0.5.")
    if graph.num_nodes != graph.num_sources:
        raise InputError("Topology features need a square graph. Pass the whole graph, and choose rows with `nodes`.")
    graph = graph.undirected
    centres = np.arange(graph.num_nodes) if nodes is None else node_numbers(nodes, graph.num_nodes)
    cap, (indptr, kept) = min(cap, graph.num_nodes), towards_hubs(graph)
    return characteristic_functions(
        _heaviest_first(graph),
        (indptr, graph.indices[kept], graph.values[kept]),
        centres.astype(np.int32),
        min(hops, cap),
        cap,
        _heat_coefficients(tau),
        GRID[0],
        len(GRID),
    )


def _heaviest_first(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    if graph.weights is None:
        return graph.indptr, graph.indices
    return graph.indptr, graph.indices[np.lexsort((-graph.weights, graph.destinations))]


def towards_hubs(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and entries that list each edge once, at its end with fewer neighbours. No row exceeds √(2|E|)."""
    counts = np.diff(graph.indptr)
    ranks = np.empty(graph.num_nodes, np.int32)
    ranks[np.argsort(counts, kind="stable")] = np.arange(graph.num_nodes)
    kept = np.flatnonzero(np.repeat(ranks, counts) < ranks[graph.indices])
    return np.searchsorted(kept, graph.indptr), kept


def _heat_coefficients(tau: float) -> np.ndarray:
    """The Chebyshev series of exp(−τ(1 − x)), whose coefficients are scaled Bessel functions."""
    coefficients = 2 * scipy.special.ive(np.arange(_MAX_TAU), tau)
    coefficients[0] /= 2
    return coefficients[coefficients > _SMALLEST_COEFFICIENT]
