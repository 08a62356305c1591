"""Predictions as a table, under the user's ids and class names."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from nodewise.dataset import Dataset, is_labelled
from nodewise.diagnostics.structure import marked_neighbours
from nodewise.pipeline.predictor import Predictor
from nodewise.propagation import reached
from nodewise.slices import pieces

if TYPE_CHECKING:
    import pandas as pd

FIRST_COLUMNS = ["id", "prediction", "confidence"]
LABEL_SEPARATOR = ";"
BLOCK_CELLS = 2**22  # Of nodes × classes.


def prediction_tables(
    predictor: Predictor, data: Dataset, nodes: np.ndarray, probabilities: np.ndarray
) -> Iterator[pd.DataFrame]:
    """One row for each of `nodes`, a block at a time."""
    graph, classes = data.graph, len(data.classes)
    marks = data.labels_of(data.labelled).as_rows(graph.num_nodes, classes)
    unreached = ~reached(graph, data.labelled)
    for rows in pieces(len(nodes), BLOCK_CELLS // classes):
        evidence = marked_neighbours(graph, marks, nodes[rows]), unreached[nodes[rows]]
        yield _table(predictor, data, nodes[rows], probabilities[rows], *evidence)


def _table(
    predictor: Predictor,
    data: Dataset,
    nodes: np.ndarray,
    probabilities: np.ndarray,
    neighbours: np.ndarray,
    unreached: np.ndarray,
) -> pd.DataFrame:
    """A known label is certain: it is the prediction, with probability 1."""
    import pandas as pd

    known = is_labelled(data.labels[nodes])
    probabilities = probabilities.copy()
    probabilities[known] = data.labels_of(nodes[known]).indicators(len(data.classes))
    decisions = predictor.decide(probabilities, data.multilabel)
    predicted = pd.Series(class_names(decisions, data.classes)).convert_dtypes()
    if data.multilabel:  # The confidence is that of the least certain label.
        confidence = np.where(decisions, probabilities, 1 - probabilities).min(1)
    else:
        confidence = probabilities[np.arange(len(nodes)), decisions]
    head = {
        "id": data.ids[nodes],
        "prediction": predicted,
        "confidence": confidence,
        "known_label": predicted.where(known),
    }
    return pd.concat(
        [
            pd.DataFrame(head),
            pd.DataFrame(probabilities, columns=[f"p_{name}" for name in data.classes]),
            pd.DataFrame(neighbours, columns=[f"neighbours_{name}" for name in data.classes]),
            pd.DataFrame({"no_label_reaches": unreached}),
        ],
        axis=1,
    )


def class_names(decisions: np.ndarray, classes: tuple[Any, ...]) -> np.ndarray:
    """What `metrics.decide` returned, in the user's words."""
    names = np.array(classes, dtype=object)
    if decisions.ndim == 1:
        return names[decisions]
    return np.array([LABEL_SEPARATOR.join(map(str, names[row])) for row in decisions], dtype=object)
