"""Columns that describe each node's neighbourhood to a model that reads one row at a time."""

from collections.abc import Iterator

import numpy as np
import torch

from nodewise import ops
from nodewise.dataset import Labels
from nodewise.features.topology import towards_hubs
from nodewise.graph import Graph
from nodewise.kernels.triangles import count_triangles

_FOLDS = 10


def structure_features(graph: Graph) -> np.ndarray:
    """For each node: its degree in each direction, its triangles, and its clustering coefficient."""
    plain = graph.undirected
    neighbours = np.diff(plain.indptr)
    triangles = _triangles(plain)
    clustering = 2 * triangles / np.maximum(neighbours * (neighbours - 1), 1)
    degrees = [direction.in_degree for direction in graph.directions] + [neighbours] * graph.weighted
    return np.column_stack([*np.log1p([*degrees, triangles]), clustering]).astype(np.float32)


def _triangles(graph: Graph) -> np.ndarray:
    """Each edge points to its busier end, so that a hub's neighbours are never paired."""
    (indptr, kept), counts = towards_hubs(graph), np.zeros(graph.num_nodes, np.int64)
    count_triangles(indptr, graph.indices[kept], np.zeros(graph.num_nodes, np.uint8), counts)
    return counts


def neighbour_aggregates(graph: Graph, columns: np.ndarray, hops: int = 2) -> Iterator[np.ndarray]:
    """In each direction: the neighbours' mean, sum, deviation and extremes, and the mean at each further hop."""
    for direction in graph.directions:
        yield from _aggregates(direction, columns, hops)


def _aggregates(graph: Graph, columns: np.ndarray, hops: int) -> Iterator[np.ndarray]:
    walk = graph.normalized("row")
    mean = _times(walk, columns)
    yield from (mean, mean * graph.in_degree[:, None], columns - mean)
    yield np.sqrt(np.maximum(_times(walk, columns**2) - mean**2, 0))
    unweighted = Graph(graph.indptr, graph.indices) if graph.weighted else graph
    yield ops.aggregate_max(unweighted, torch.from_numpy(np.hstack([columns, -columns]))).numpy()
    yield _times(graph.normalized("column"), columns)
    for _ in range(hops - 1):
        yield (mean := _times(walk, mean))


def label_features(graph: Graph, known: Labels, num_classes: int, nodes: np.ndarray, hops: int = 2) -> np.ndarray:
    """The known labels one and two edges from `nodes`. No row holds its node's own label, so a model may train on it.

    A labelled node's row leaves out its whole tenth of the labels. Leaving out its own alone (Wang et al. 2021)
    gives it away around a hub or in a clique, where the rows then differ by nothing else.
    """
    folds = np.full(graph.num_nodes, -1)
    folds[known.nodes] = np.random.default_rng(0).permutation(len(known)) % _FOLDS
    # The last column marks the labelled nodes. Of two classes, the first's column would add nothing.
    indicators = known.indicators(num_classes)[:, int(num_classes == 2 and not known.multilabel) :]
    labels = np.zeros((graph.num_nodes, indicators.shape[1] + 1), np.float32)
    labels[known.nodes] = np.column_stack([indicators, np.ones(len(known))])
    parts = [
        np.hstack(list(_spread(graph, labels * (folds != fold)[:, None], nodes[folds[nodes] == fold], hops)))
        for fold in np.unique(folds[nodes])
    ]
    return np.vstack(parts)[np.argsort(np.argsort(folds[nodes], kind="stable"))]


def _spread(graph: Graph, labels: np.ndarray, rows: np.ndarray, hops: int) -> Iterator[np.ndarray]:
    for direction in graph.directions:
        counts = direction.to_scipy()[rows] @ labels
        yield from (counts, _shares(counts), _shares(direction.normalized("column").to_scipy()[rows] @ labels))
    for kind in ("row", "column") if hops > 1 else ():
        walk = graph.undirected.normalized(kind)
        yield _shares(walk.to_scipy()[rows] @ _times(walk, labels))


def _shares(counts: np.ndarray) -> np.ndarray:
    """Each class's share of the last column; NaN where no label arrives."""
    mass = counts[:, -1:]
    return counts[:, :-1] / np.where(mass > 0, mass, np.nan)


def _times(graph: Graph, columns: np.ndarray) -> np.ndarray:
    return ops.aggregate(graph, torch.from_numpy(columns)).numpy()
