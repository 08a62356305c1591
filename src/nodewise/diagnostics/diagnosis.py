"""Gathers every figure into one record."""

from dataclasses import replace
from typing import Any

import numpy as np

from nodewise.dataset import Labels, Matrix
from nodewise.diagnostics import wording
from nodewise.diagnostics.features import smoothness_and_gain
from nodewise.diagnostics.homophily import Mixing
from nodewise.diagnostics.labels import ENOUGH_PAIRS, estimate_label_smoothness, labelled_pairs
from nodewise.diagnostics.record import Diagnosis
from nodewise.diagnostics.structure import aggregator_noise, degree_histogram
from nodewise.errors import InputError
from nodewise.graph import Graph


def describe(graph: Graph, features: Matrix | None, labels: Labels, classes: tuple[Any, ...]) -> Diagnosis:
    """Diagnose a graph from the `labels` that the caller lets it see. `classes` names the class numbers.

    Pass no `features` for nodes that have none of their own: degrees that stand in for them say nothing here.
    """
    if not graph.num_nodes:
        raise InputError("The graph has no nodes, so there is nothing to diagnose.")
    smoothness, gain = (None, None) if features is None else smoothness_and_gain(graph, features)
    found = Diagnosis(
        **_of_labels(graph, labels, [name.item() if isinstance(name, np.generic) else name for name in classes]),
        **_of_structure(graph.undirected, labels),
        feature_smoothness=smoothness,
        information_gain=gain,
    )
    return replace(found, notes=tuple(wording.notes(found, graph)), summary=wording.summary(found))


def _of_structure(graph: Graph, labels: Labels) -> dict[str, Any]:
    degrees = np.diff(graph.indptr)
    sizes = np.bincount(components := graph.components)
    reached = sizes[np.unique(components[labels.nodes.astype(np.intp)])].sum()
    return {
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "isolated": int((degrees == 0).sum()),
        "components": int(np.count_nonzero(sizes)),
        "largest_component": int(sizes.max()),
        "unreached_share": float(1 - reached / graph.num_nodes),
        "degrees": {
            "min": int(degrees.min()),
            "median": float(np.median(degrees)),
            "mean": float(degrees.mean()),
            "max": int(degrees.max()),
        },
        "degree_histogram": degree_histogram(degrees),
        "aggregator_noise": aggregator_noise(graph),
    }


def _of_labels(graph: Graph, labels: Labels, names: list[Any]) -> dict[str, Any]:
    pairs = labelled_pairs(graph, labels, len(names))
    mixing = Mixing(pairs)
    shown, matrix = mixing.matrix()
    few = pairs.count < ENOUGH_PAIRS
    return {
        "classes": len(names),
        "labelled": len(labels),
        "multilabel": labels.multilabel,
        "labelled_pairs": pairs.count,
        "label_smoothness": pairs.smoothness,
        "label_smoothness_interval": pairs.interval,
        "label_smoothness_estimate": estimate_label_smoothness(graph, labels) if few else None,
        "adjusted_homophily": mixing.adjusted_homophily,
        "against_chance": mixing.against_chance,
        "class_homophily": mixing.by_class(names),
        "matrix_classes": tuple(names[number] for number in shown),
        "class_matrix": tuple(map(tuple, matrix.tolist())),
    }
