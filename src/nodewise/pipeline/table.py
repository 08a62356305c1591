"""Predictions as a table, under the user's ids and class names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nodewise.dataset import Dataset
from nodewise.pipeline.predictor import Predictor
from nodewise.propagation import reached

if TYPE_CHECKING:
    import pandas as pd

LABEL_SEPARATOR = ";"


def prediction_table(predictor: Predictor, data: Dataset, nodes: np.ndarray, probabilities: np.ndarray) -> pd.DataFrame:
    """One row for each of `nodes`. A known label is certain: it is the prediction, with probability 1."""
    import pandas as pd

    known = np.isin(nodes, data.labelled)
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
            pd.DataFrame(_labelled_neighbours(data, nodes), columns=[f"neighbours_{name}" for name in data.classes]),
            pd.DataFrame({"no_label_reaches": ~reached(data.graph, data.labelled)[nodes]}),
        ],
        axis=1,
    )


def class_names(decisions: np.ndarray, classes: tuple[Any, ...]) -> np.ndarray:
    """What `metrics.decide` returned, in the user's words."""
    names = np.array(classes, dtype=object)
    if decisions.ndim == 1:
        return names[decisions]
    return np.array([LABEL_SEPARATOR.join(map(str, names[row])) for row in decisions], dtype=object)


def _labelled_neighbours(data: Dataset, nodes: np.ndarray) -> np.ndarray:
    """How many of each node's neighbours are known to be of each class."""
    labelled = data.labelled
    links = data.graph.undirected.to_scipy()[nodes][:, labelled].sign()
    return (links @ data.labels_of(labelled).indicators(len(data.classes))).astype(np.int32)
