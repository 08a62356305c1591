"""Label smoothness: how often an edge joins nodes whose labels differ."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from nodewise.dataset import Labels
from nodewise.graph import Graph
from nodewise.metrics import proportion_interval
from nodewise.propagation import pseudo_labels
from nodewise.propagation.diffusion import checked_labels

ENOUGH_PAIRS = 100  # With fewer, the 95% interval can be wider than ±0.1.
_BLOCK_BYTES = 2**22


@dataclass(frozen=True, eq=False)
class Pairs:
    """Sums over the edges with both ends labelled. Arrays have a row for each label.

    An edge's distance is 1 between different classes and 0 within one; the Jaccard distance for multi-label data.
    """

    members: sp.csr_array
    """Which classes each node has."""
    by_node: np.ndarray
    """How many of the edges it has."""
    distance_by_node: np.ndarray
    squared_distance: float
    between: sp.csr_array
    """The edges from each class to each other, counted from both ends."""

    @property
    def count(self) -> int:
        return int(self.by_node.sum()) // 2

    @property
    def smoothness(self) -> float | None:
        return float(self.distance_by_node.sum() / (2 * self.count)) if self.count else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's 95% interval, on as many independent edges as these are worth: edges that share a node are alike."""
        if (share := self.smoothness) is None:
            return None
        count, residuals = self.count, self.distance_by_node - share * self.by_node
        variance = float(residuals @ residuals - (self.squared_distance - count * share**2)) / count**2
        worth = share * (1 - share) / variance if variance > share * (1 - share) / count > 0 else count
        low, high = proportion_interval(share * worth, worth)
        return min(low, share), max(high, share)


def labelled_pairs(graph: Graph, labels: Labels, num_classes: int | None = None) -> Pairs:
    if len(labels):
        labels, num_classes = checked_labels(graph, labels.nodes, labels.values, num_classes)
    count, members = len(labels), labels.memberships(num_classes or 1)
    positions = np.full(graph.num_nodes, -1, np.int32)
    positions[nodes := labels.nodes.astype(np.intp)] = np.arange(count)
    by_node, distance_by_node = np.zeros(count, np.int64), np.zeros(count)
    squared, between = 0.0, sp.csr_array((members.shape[1],) * 2, dtype=np.int64)
    for rows, block in graph.undirected.row_blocks(nodes):
        kept = (second := positions[block.indices]) >= 0
        first, second = block.destinations[kept], second[kept]
        if labels.multilabel:
            distances = _jaccard_distances(labels.values, first + rows.start, second)
        else:
            distances = (labels.values[rows][first] != labels.values[second]).astype(np.float64)
        by_node[rows] = np.bincount(first, minlength=block.num_nodes)
        distance_by_node[rows] = np.bincount(first, distances, block.num_nodes)
        indptr = np.append(0, np.cumsum(by_node[rows])).astype(np.int32)
        links = sp.csr_array((np.ones(len(second), np.int64), second, indptr), shape=(block.num_nodes, count))
        squared, between = squared + distances @ distances / 2, between + members[rows].T @ (links @ members)
    return Pairs(members, by_node, distance_by_node, squared, sp.csr_array(between))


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
    enough = pairs.count >= ENOUGH_PAIRS
    return (pairs.smoothness if enough else estimate_label_smoothness(graph, labels)) or 0.0
