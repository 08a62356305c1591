"""The CS-GNN paper's two experiments: alter a graph's smoothness, and retrain each family of models.

Dropping cross-class edges reads every label, test labels too. So these scores show a trend, and never feed a choice.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import torch

from nodewise import diagnostics, metrics, ops
from nodewise.dataset import UNLABELLED, Dataset, Split
from nodewise.evaluation.trainer import Progress, Trainer, quick_recipe
from nodewise.graph import Graph
from nodewise.pipeline import memory

FAMILIES = {"topology only": "label-propagation", "features only": "mlp", "GNN": "gcn"}
CAUTION = "The sweeps are an experiment that reads every label, test labels too. Don't choose a model by them."

_ROUNDS = (0, 1, 4, 16, 64, 256)
_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
_DENSE_COPIES = 8


@dataclass(frozen=True)
class Point:
    amount: float
    """Rounds of broadcast, or the share of cross-class edges dropped."""
    smoothness: float | None
    """λ_f after broadcasting, or λ_l after dropping."""
    scores: dict[str, float]
    """Each family's test score."""


@dataclass(frozen=True)
class Sweep:
    metric: str
    broadcast: tuple[Point, ...]
    """Empty for data without features."""
    edge_dropping: tuple[Point, ...]
    caution: str = CAUTION


def run_sweep(data: Dataset, split: Split, seed: int, progress: Progress | None) -> Sweep:
    metric = metrics.resolve_metric("auto", data.labels[split.train])

    def scores(altered: Dataset, title: str) -> dict[str, float]:
        results = {}
        for family, name in FAMILIES.items():
            trainer = Trainer(altered, quick_recipe(name), progress=progress)
            fitted = trainer.fit(split, f"Sweep, {title}, {family}", seed=seed, metric=metric)
            results[family] = metrics.score(metric, data.labels[split.test], trainer.predict(fitted, split, split.test))
        return results

    untouched, labels, broadcast, dropping = scores(data, "as it is"), data.labels_of(data.labelled), [], []
    for rounds, altered in _broadcasts(data) if data.has_features and data.graph.num_edges else ():
        smoothness = diagnostics.feature_smoothness(data.graph, altered.features)
        broadcast.append(Point(rounds, smoothness, scores(altered, f"{rounds} broadcasts") if rounds else untouched))
    for share in _SHARES:
        altered = replace(data, graph=without_cross_class_edges(data, share, seed))
        observed = diagnostics.label_smoothness(altered.graph, labels)
        dropping.append(Point(share, observed, scores(altered, f"{share:.0%} dropped") if share else untouched))
    return Sweep(metric, tuple(broadcast), tuple(dropping))


def _broadcasts(data: Dataset) -> Iterator[tuple[int, Dataset]]:
    """x_i ← (x_i + the mean of its neighbours) / 2, over and over. An isolated node keeps its own."""
    memory.check(_DENSE_COPIES * 4 * data.features.shape[0] * data.features.shape[1], 0)
    graph = data.graph.undirected
    step = sp.csr_array(graph.normalized("row").to_scipy() + sp.diags_array(1.0 + (graph.in_degree == 0))) / 2
    halves, x = Graph(step.indptr, step.indices, step.data), ops.to_dense(ops.as_features(data.features))
    for rounds in range(max(_ROUNDS) + 1):
        if rounds in _ROUNDS:
            yield rounds, replace(data, features=x.numpy()) if rounds else data
        x = ops.aggregate(halves, x)
        x.masked_fill_(x.abs() < torch.finfo(x.dtype).tiny, 0)  # Subnormal numbers slow products a hundredfold.


def without_cross_class_edges(data: Dataset, share: float, seed: int) -> Graph:
    """The graph less this share of the edges whose ends have different labels. A larger share drops a superset."""
    graph = data.graph
    entries = np.arange(graph.num_entries) if graph.directed else np.flatnonzero(graph.indices < graph.destinations)
    tails, heads = graph.indices[entries], graph.destinations[entries]
    group = np.unique(data.labels, axis=0, return_inverse=True)[1].ravel()
    group[np.setdiff1d(np.arange(graph.num_nodes), data.labelled)] = UNLABELLED
    crossing = np.flatnonzero((group[tails] != group[heads]) & (np.minimum(group[tails], group[heads]) != UNLABELLED))
    kept = np.ones(len(entries), bool)
    kept[np.random.default_rng(seed).permutation(crossing)[: round(share * len(crossing))]] = False
    weights, features = (None if each is None else each[entries[kept]] for each in (graph.weights, graph.edge_features))
    return Graph.from_edges(
        tails[kept], heads[kept], graph.num_nodes, weights, directed=graph.directed, edge_features=features
    )
