"""A diagnosis in plain words."""

from collections.abc import Iterator

from nodewise.diagnostics.homophily import MATRIX_CLASSES
from nodewise.diagnostics.labels import ENOUGH_PAIRS
from nodewise.diagnostics.record import Diagnosis
from nodewise.graph import Graph

_NAMED_CLASSES = 3
_ALIKE_FEATURES = 0.001
_STRONG_HOMOPHILY = 0.3


def notes(found: Diagnosis, graph: Graph) -> Iterator[str]:
    """Why each missing figure is missing, and how to read the others."""
    if not found.edges:
        yield "feature_smoothness, information_gain and aggregator_noise are null: the graph has no edges."
    elif found.feature_smoothness is None:
        yield "feature_smoothness and information_gain are null: the nodes have no features of their own."
    if not found.labelled_pairs:
        yield (
            "label_smoothness, label_smoothness_interval and adjusted_homophily are null: "
            "no edge has both ends labelled."
        )
    elif found.adjusted_homophily is None:
        yield "adjusted_homophily is null: the nodes on labelled edges all have the same label."
    if found.label_smoothness_estimate is not None:
        yield "label_smoothness_estimate comes from label propagation, which makes neighbours agree, so it leans low."
    elif found.labelled_pairs >= ENOUGH_PAIRS:
        yield "label_smoothness_estimate is null: there are enough labelled pairs to go by the observed share."
    else:
        yield "label_smoothness_estimate is null: no label reaches an edge."
    if found.labelled_pairs and (lonely := sum(each.homophily is None for each in found.class_homophily)):
        yield f"homophily is null for {lonely:,} of the classes: none of their nodes has a labelled neighbour."
    if found.classes > MATRIX_CLASSES:
        yield f"class_matrix holds the {MATRIX_CLASSES} largest of the {found.classes:,} classes."
    if graph.directed:
        yield "The figures ignore the edges' direction: two nodes that link both ways count as one pair."
    if graph.weights is not None:
        yield "Only aggregator_noise and label_smoothness_estimate use the edge weights."
        yield "aggregator_noise has no max: max pooling refuses weights."


def summary(found: Diagnosis) -> str:
    if not found.edges:
        return "The graph has no edges, so it can't help: a model has only each node's own features to go on."
    return " ".join([*_on_labels(found), *_on_classes(found), *_on_features(found), *_on_reach(found)])


def _on_labels(found: Diagnosis) -> Iterator[str]:
    if found.label_smoothness is None:
        yield "No edge has both ends labelled, so the labels don't show whether neighbours agree."
    elif found.multilabel:
        yield f"Labelled neighbours share {1 - found.label_smoothness:.0%} of their labels, on average."
    else:
        yield f"Of the edges between labelled nodes, {1 - found.label_smoothness:.0%} stay within a class."
    few = found.labelled_pairs < ENOUGH_PAIRS
    if found.against_chance == "above" and (found.adjusted_homophily or 0) >= _STRONG_HOMOPHILY:
        yield "That is well above chance, so a node's neighbours are a good guide to its label."
    elif found.against_chance == "above":
        yield "That is a little above chance, so a node's neighbours are a weak guide to its label."
    elif found.against_chance == "below":
        yield (
            "That is below chance: unlike nodes attract. Smoothing labels will mislead, "
            "but a model that keeps a node apart from its neighbours can use the pattern."
        )
    elif found.against_chance == "chance" and not few:
        yield (
            "That is no better than chance, so copying neighbours' labels won't work. "
            "Their features or the graph's shape may still help, which only a trial can show."
        )
    if few and found.labelled_pairs:
        edges = "edge" if found.labelled_pairs == 1 else "edges"
        yield f"With only {found.labelled_pairs} labelled {edges}, that figure is rough."
    if found.label_smoothness_estimate is not None and found.labelled < found.nodes:
        agreement = 1 - found.label_smoothness_estimate
        yield f"Label propagation estimates {agreement:.0%} agreement over the graph, which flatters it."


def _on_classes(found: Diagnosis) -> Iterator[str]:
    """Name the classes that go against the whole."""
    if found.against_chance is None or found.labelled_pairs < ENOUGH_PAIRS:
        return
    clustered = found.against_chance == "above"
    judged = sorted((each for each in found.class_homophily if each.against_chance), key=lambda each: -each.labelled)
    names = [repr(each.name) for each in judged if (each.against_chance == "above") != clustered]
    if names:
        rest = f" and {len(names) - _NAMED_CLASSES:,} more" if len(names) > _NAMED_CLASSES else ""
        listed = f"{'class' if len(names) == 1 else 'classes'} {', '.join(names[:_NAMED_CLASSES])}{rest}"
        yield f"Nodes of {listed} {'show no clear sign of linking' if clustered else 'do tend to link'} to their own."


def _on_features(found: Diagnosis) -> Iterator[str]:
    if found.feature_smoothness is None:
        yield "The nodes have no features of their own, so all the evidence lies in the graph."
    elif found.feature_smoothness < _ALIKE_FEATURES:
        yield f"Neighbours differ little in the average feature column (λ_f = {found.feature_smoothness:.2g})."
    else:
        yield f"Neighbours' features differ (λ_f = {found.feature_smoothness:.2g}), so they add to a node's own."


def _on_reach(found: Diagnosis) -> Iterator[str]:
    if unreached := round(found.unreached_share * found.nodes):
        yield f"No label reaches {unreached:,} of the {found.nodes:,} nodes, so propagation can't label them."
