"""DeepWalk (Perozzi et al., KDD 2014) with negative sampling: features for a graph that has none."""

import numpy as np

from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.kernels.memory import empty, writing
from nodewise.kernels.walks import TILE, train_on_walks

_LEARNING_RATE = 0.025
_NOISE_SLOTS_PER_NODE = 32
_WALKS_PER_CALL = 2**14  # Ctrl-C is noticed between calls.


def deepwalk_features(
    graph: Graph,
    *,
    width: int = 128,
    walks: int = 10,
    length: int = 40,
    window: int = 5,
    negatives: int = 5,
    seed: int = 0,
) -> np.ndarray:
    """Embed the nodes so that those that share random walks lie close, as float32 of shape (nodes, width).

    Each node starts `walks` walks of `length` nodes, which follow edges by weight and in either direction.
    Skip-gram tells each node of a walk from `negatives` nodes drawn ∝ degree^0.75, given those up to `window` steps
    away. A seed repeats exactly. Isolated nodes get zeros.
    """
    counts = {"width": width, "walks": walks, "length": length, "window": window, "negatives": negatives, "seed": seed}
    for name, count in counts.items():
        if count < (least := {"length": 2, "seed": 0}.get(name, 1)):
            raise InputError(f"DeepWalk's {name} must be at least {least}, not {count}.")
    graph = _walkable(graph)
    linked = np.flatnonzero(graph.in_degree)
    if not len(linked):
        return np.zeros((graph.num_nodes, width), np.float32)
    generator = np.random.default_rng(seed)
    tables = _zero_table(graph.num_nodes, width), _zero_table(graph.num_nodes, width)
    tables[0][linked, :width] = (generator.random((len(linked), width), np.float32) - 0.5) / width
    steps, noise = _steps(graph), _noise(graph, linked)
    for done in range(walks):
        starts, keys = generator.permutation(linked), generator.integers(2**32, size=len(linked), dtype=np.uint32)
        rates = (_LEARNING_RATE * (1 - (done + np.arange(len(linked)) / len(linked)) / walks)).astype(np.float32)
        for first in range(0, len(linked), _WALKS_PER_CALL):
            part = slice(first, first + _WALKS_PER_CALL)
            train_on_walks(steps, (starts[part], keys[part], rates[part]), noise, tables, length, window, negatives)
    return np.ascontiguousarray(tables[0][:, :width])


def extend_embedding(graph: Graph, embedding: np.ndarray) -> np.ndarray:
    """Add rows for the nodes appended to the graph since `embedding` was fitted. The old rows don't change.

    Working outwards from the old nodes, a new node gets the weighted mean of those neighbours that have a vector.
    One that is not reached gets zeros.
    """
    if embedding.ndim != 2 or len(embedding) > graph.num_nodes:
        raise InputError(
            f"An embedding of shape {embedding.shape} doesn't fit a graph of {graph.num_nodes:,} nodes. "
            "Pass the graph that it was fitted on, with any new nodes at the end."
        )
    adjacency, old = _walkable(graph).to_scipy(), len(embedding)
    extended = np.pad(embedding.astype(np.float32, copy=False), ((0, graph.num_nodes - old), (0, 0)))
    placed = np.asarray(extended.any(axis=1), np.float32)
    waiting = np.arange(old, graph.num_nodes)
    while len(waiting):
        rows = adjacency[waiting]
        totals = rows @ placed
        reached, rows = waiting[totals > 0], rows[totals > 0]
        extended[reached] = rows @ extended / totals[totals > 0, None]
        placed[reached] = 1
        waiting = np.unique(rows.indices[(rows.indices >= old) & (placed[rows.indices] == 0)])
    return extended


def _walkable(graph: Graph) -> Graph:
    if graph.num_nodes != graph.num_sources:
        raise InputError("DeepWalk needs a square graph. Pass the whole graph, not a block of it.")
    return graph.undirected


def _zero_table(rows: int, width: int) -> np.ndarray:
    """Rows of whole tiles. The spare columns start at zero in both tables, and so stay there."""
    return writing(empty(rows, width + -width % TILE).zero_())


def _steps(graph: Graph) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if graph.weights is None:
        return graph.indptr, graph.indices, np.empty(0)
    # Without normalising, light rows would vanish in the running total of heavy ones.
    return graph.indptr, graph.indices, np.cumsum(np.append(0.0, graph.normalized("row").values), dtype=np.float64)


def _noise(graph: Graph, linked: np.ndarray) -> np.ndarray:
    """A table in which each node fills a share ∝ degree^0.75."""
    totals = np.cumsum(graph.in_degree[linked].astype(np.float64) ** 0.75)
    ends = np.rint(totals / totals[-1] * _NOISE_SLOTS_PER_NODE * len(linked)).astype(np.int64)
    return np.repeat(linked.astype(np.int32), np.diff(ends, prepend=0))
