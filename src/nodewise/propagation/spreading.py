"""Label propagation (Zhou et al., "Learning with Local and Global Consistency", 2003)."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from nodewise.dataset import UNLABELLED, Labels
from nodewise.graph import Graph, Normalization
from nodewise.metrics import decide, score
from nodewise.propagation.diffusion import (
    NORMALIZATIONS,
    check_settings,
    checked_labels,
    diffuse,
    to_probabilities,
    with_mass,
)

_ALPHA, _STEPS = 0.9, 50
_ALPHAS = (_ALPHA, 0.5, 0.98)
_CLASSES_AT_ONCE = 64


def label_propagation(
    graph: Graph,
    nodes: ArrayLike,
    labels: ArrayLike,
    num_classes: int | None = None,
    *,
    alpha: float = _ALPHA,
    steps: int = _STEPS,
    normalization: Normalization = "symmetric",
    clip: bool = False,
) -> np.ndarray:
    """Probabilities of shape (nodes, classes) from Z ← α S Z + (1 − α) Y, given the `labels` of `nodes`.

    `labels` holds class numbers, or 0/1 rows for multi-label data, where a label's probability is its share of all
    that reaches the node. `clip` caps the scores at 1 between steps. Labelled nodes keep their labels, and nodes
    that no label reaches get the class prior.
    """
    check_settings(alpha, normalization, steps)
    known, num_classes = checked_labels(graph, nodes, labels, num_classes)
    truth = known.indicators(num_classes)
    start = np.zeros((graph.num_nodes, num_classes + known.multilabel), np.float32)
    start[known.nodes] = with_mass(truth, known.multilabel)
    scores = diffuse(graph, start, alpha, normalization, steps, clip=clip)
    probabilities = to_probabilities(scores, known.multilabel, truth.mean(0, dtype=np.float64))
    probabilities[known.nodes] = truth
    return probabilities


def tune_label_propagation(
    graph: Graph,
    train: Labels,
    valid: Labels,
    num_classes: int,
    metric: str,
    *,
    steps: int = _STEPS,
    clip: bool = False,
) -> tuple[float, Normalization]:
    """The α and normalisation that score best on `valid`. Ties go to the defaults."""

    def validate(choice: tuple[float, Normalization]) -> float:
        alpha, kind = choice
        probabilities = label_propagation(
            graph, train.nodes, train.values, num_classes, alpha=alpha, steps=steps, normalization=kind, clip=clip
        )
        return score(metric, valid.values, probabilities[valid.nodes])

    choices = list(product(_ALPHAS, NORMALIZATIONS))
    return max(choices, key=validate) if len(valid) else choices[0]


def pseudo_labels(graph: Graph, known: Labels) -> Labels:
    """What default label propagation decides for each node that a label reaches."""
    if known.multilabel:
        nodes = np.flatnonzero(reached(graph, known.nodes))
        return Labels(nodes, decide(label_propagation(graph, known.nodes, known.values)[nodes], multilabel=True))
    best, winners = np.zeros(graph.num_nodes, np.float32), np.full(graph.num_nodes, UNLABELLED)
    present = np.unique(known.values)
    for first in range(0, len(present), _CLASSES_AT_ONCE):  # Thousands of classes would not fit side by side.
        classes = present[first : first + _CLASSES_AT_ONCE]
        start = np.zeros((graph.num_nodes, len(classes)), np.float32)
        start[known.nodes] = known.values[:, None] == classes
        scores = diffuse(graph, start, _ALPHA, "symmetric", _STEPS)
        top = scores.max(1)
        winners, best = np.where(top > best, classes[scores.argmax(1)], winners), np.maximum(top, best)
    winners[known.nodes] = known.values
    nodes = np.flatnonzero(winners != UNLABELLED)
    return Labels(nodes, winners[nodes])


def reached(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    """Whether a path joins each node to one of `nodes`. Elsewhere, propagation has no evidence to offer."""
    return np.isin(graph.components, graph.components[nodes])
