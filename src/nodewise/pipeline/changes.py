"""Which earlier predictions new nodes, edges and labels change."""

from typing import Any

import numpy as np

from nodewise.dataset import Dataset
from nodewise.pipeline.preparation import edge_sums
from nodewise.pipeline.table import class_names
from nodewise.sampling import rings

Change = tuple[Any, Any, Any]
"""A node's id, its prediction before, and after."""

_EXAMPLES = 5


def affected_nodes(old: Dataset, new: Dataset, reach: int | None) -> np.ndarray:
    """The old, still unlabelled nodes within `reach` edges of something new; all of them if that is None."""
    count = old.graph.num_nodes
    candidates = np.setdiff1d(np.arange(count), new.labelled)
    if reach is None:
        return candidates
    touched = (new.labels[:count] != old.labels).reshape(count, -1).any(1)
    touched |= (new.graph.in_degree[:count] != old.graph.in_degree) | (
        new.graph.out_degree[:count] != old.graph.out_degree
    )
    if old.graph.edge_features is not None:  # A repeated row alters its edge's features, and no degree.
        touched |= (edge_sums(new.graph)[:count] != edge_sums(old.graph)).any(1)
    return np.intersect1d(np.concatenate(rings(new.graph, np.flatnonzero(touched), reach)), candidates)


def changed_predictions(data: Dataset, nodes: np.ndarray, before: np.ndarray, after: np.ndarray) -> list[Change]:
    """`before` and `after` are decisions."""
    earlier, later = (class_names(each, data.classes) for each in (before, after))
    differ = earlier != later
    return list(zip(data.ids[nodes[differ]].tolist(), earlier[differ], later[differ], strict=True))


def describe(changes: list[Change]) -> str:
    if not changes:
        return "No earlier prediction changed."
    examples = ", ".join(f"{node} ({before} to {after})" for node, before, after in changes[:_EXAMPLES])
    return (
        f"Earlier predictions that changed: {len(changes):,}, {'among them ' * (len(changes) > _EXAMPLES)}{examples}."
    )
