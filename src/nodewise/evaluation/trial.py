"""Does the graph help? Models with and without it are trained on the same folds, and compared."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from nodewise import metrics
from nodewise.dataset import Dataset, Split
from nodewise.errors import InputError
from nodewise.evaluation import splits
from nodewise.evaluation.comparison import Difference, over_nodes
from nodewise.evaluation.trainer import Progress, Trainer, quick_recipe
from nodewise.graph import Graph

Verdict = Literal["helps", "no_gain", "unclear"]

FEATURES, TOPOLOGY, GRAPH, CONTROL = "features only", "topology only", "graph model", "rewired control"
MIN_LABELS = 20

_FOLDS = 5
_ENOUGH_TEST_NODES = 3000  # More folds than this takes add time, and little certainty.
_NEGLIGIBLE, _SMALL = 0.005, 0.02
_BALANCED = 10


@dataclass(frozen=True)
class Trial:
    metric: str
    scores: dict[str, float]
    """Each contender's score on the pooled test folds."""
    gain: Difference
    """The graph model's score minus that of the features alone."""
    gain_over_control: Difference
    """Its score minus its own on random edges, which shows whether the gain comes from these edges."""
    nodes: int
    folds: int

    @property
    def verdict(self) -> Verdict:
        gains = self.gain, self.gain_over_control
        if all(gain.sign > 0 and gain.mean >= _NEGLIGIBLE for gain in gains):
            return "helps"
        return "no_gain" if any(gain.high is not None and gain.high < _SMALL for gain in gains) else "unclear"

    @property
    def summary(self) -> str:
        answer = {
            "helps": "The graph helps.",
            "no_gain": "The graph brings no gain worth having: a model without it will do.",
            "unclear": "It is unclear whether the graph helps. More labels would settle it.",
        }[self.verdict]
        return (
            f"{answer} In {self.metric}, the graph model differs from the features alone by {self.gain} points, "
            f"and from itself on random edges by {self.gain_over_control}, over {self.nodes:,} held-out nodes."
        )


def run_trial(data: Dataset, nodes: np.ndarray, seed: int, progress: Progress | None) -> Trial:
    """Cross-validate on the labels of `nodes`, and read no others."""
    if len(nodes) < MIN_LABELS:
        raise InputError(f"The trial needs at least {MIN_LABELS} labelled nodes, and there are {len(nodes)}.")
    splits.check_classes(data, nodes)
    folds = splits.folds(data, nodes, _FOLDS, seed)
    folds = folds[: -(-_ENOUGH_TEST_NODES // len(folds[0].test))]
    metric = _metric(data, nodes)
    shared = {"training.metric": metric, "training.seed": seed}
    graph_model = quick_recipe("sage").set(shared)
    # Degree features come from the graph, so the contenders without it don't get them.
    own = data if data.has_features else replace(data, features=np.ones((data.graph.num_nodes, 1), np.float32))
    contenders = {
        FEATURES: (own, quick_recipe("mlp").set(shared)),
        TOPOLOGY: (data, quick_recipe("label-propagation").set(shared)),
        GRAPH: (data, graph_model),
        CONTROL: (replace(own, graph=rewired(data.graph, seed)), graph_model),
    }
    pooled = {name: _out_of_fold(Trainer(*each, progress=progress), folds, name) for name, each in contenders.items()}
    labels = np.concatenate([data.labels[fold.test] for fold in folds])
    scores = {name: metrics.score(metric, labels, probabilities) for name, probabilities in pooled.items()}
    gain, over_control = (over_nodes(metric, labels, pooled[GRAPH], pooled[other]) for other in (FEATURES, CONTROL))
    return Trial(metric, scores, gain, over_control, len(labels), len(folds))


def _metric(data: Dataset, nodes: np.ndarray) -> str:
    """Accuracy hides what is learned about a rare class, so it serves only for several classes of similar size."""
    if data.multilabel:
        return "roc_auc"
    counts = np.unique(data.labels[nodes], return_counts=True)[1]
    return "accuracy" if len(counts) > 2 and counts.max() <= _BALANCED * counts.min() else "roc_auc"


def _out_of_fold(trainer: Trainer, folds: list[Split], name: str) -> np.ndarray:
    fits = (trainer.fit(fold, f"Trial, {name}, fold {number} of {len(folds)}") for number, fold in enumerate(folds, 1))
    return np.concatenate([trainer.predict(fit, fold, fold.test) for fit, fold in zip(fits, folds, strict=True)])


def rewired(graph: Graph, seed: int) -> Graph:
    """As many edges, between random nodes. Degrees are not kept, since they are part of what a graph can tell."""
    ends = np.random.default_rng(seed).integers(graph.num_nodes, size=(2, graph.num_edges))
    return Graph.from_edges(ends[0], ends[1], graph.num_nodes, directed=graph.directed)
