"""Label smoothness: how often an edge joins nodes whose labels differ."""

from typing import NamedTuple

import numpy as np

from nodewise.dataset import Labels
from nodewise.graph import Graph
from nodewise.metrics import proportion_interval
from nodewise.propagation import pseudo_labels
from nodewise.propagation.diffusion import checked_labels

ENOUGH_PAIRS = 100  # With fewer, the 95% interval can be wider than ±0.1.
_BLOCK_BYTES = 2**22


class Pairs(NamedTuple):
    """The edges with both ends labelled. The ends are positions in the labels."""

    first: np.ndarray
    second: np.ndarray
    distances: np.ndarray
    """1 between different classes and 0 within one; the Jaccard distance for multi-label data."""

    @property
    def smoothness(self) -> float | None:
        return float(self.distances.mean()) if len(self.distances) else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's 95% interval, on as many independent edges as these are worth: edges that share a node are alike."""
        if (share := self.smoothness) is None:
            return None
        count, residuals = len(self.distances), self.distances - share
        size = max(self.first.max(), self.second.max()) + 1
        by_node = np.bincount(self.first, residuals, size) + np.bincount(self.second, residuals, size)
        variance = float(by_node @ by_node - residuals @ residuals) / count**2
        worth = share * (1 - share) / variance if variance > share * (1 - share) / count else count
        low, high = proportion_interval(share * worth, worth)
        return min(low, share), max(high, share)


def labelled_pairs(graph: Graph, labels: Labels, num_classes: int | None = None) -> Pairs:
    if len(labels):
        labels, _ = checked_labels(graph, labels.nodes, labels.values, num_classes)
    positions = np.full(graph.num_nodes, -1, np.int32)
    positions[labels.nodes.astype(np.intp)] = np.arange(len(labels))
    first, second = positions[graph.undirected.indices], positions[graph.undirected.destinations]
    kept = (first >= 0) & (first < second)
    first, second = first[kept], second[kept]
    if labels.multilabel:
        return Pairs(first, second, _jaccard_distances(labels.values, first, second))
    return Pairs(first, second, labels.values[first] != labels.values[second])


def _jaccard_distances(rows: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    bits, distances = np.packbits(rows != 0, axis=1), np.empty(len(first))
    length = max(1, _BLOCK_BYTES // bits.shape[1])
    for start in range(0, len(first), length):
        part = slice(start, start + length)
        left, right = bits[first[part]], bits[second[part]]
        distances[part] = np.bitwise_count(left ^ right).sum(1) / np.bitwise_count(left | right).sum(1).clip(1)
    return distances


def label_smoothness(graph: Graph, labels: Labels) -> float | None:
    """λ_l: the share of edges that join different classes, among those with both ends labelled; None without any.

    For multi-label data it is the mean Jaccard distance.
    """
    return labelled_pairs(graph, labels).smoothness


def estimate_label_smoothness(graph: Graph, labels: Labels) -> float | None:
    """λ_l of label propagation's decisions. It leans low, because propagation makes neighbours agree."""
    return label_smoothness(graph, pseudo_labels(graph, labels)) if len(labels) else None


def model_label_smoothness(graph: Graph, labels: Labels, num_classes: int | None = None) -> float:
    """The λ_l for a model, from its training labels: observed or, with too few labelled pairs, estimated.

    It is 0, which cuts no edge, if no label reaches an edge.
    """
    pairs = labelled_pairs(graph, labels, num_classes)
    enough = len(pairs.distances) >= ENOUGH_PAIRS
    return (pairs.smoothness if enough else estimate_label_smoothness(graph, labels)) or 0.0
