"""Fits one recipe on the splits of one data set."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from torch import nn

from nodewise import metrics
from nodewise.dataset import Dataset, Split
from nodewise.pipeline.predictor import Predictor
from nodewise.recipes import Recipe
from nodewise.training import Epoch

Progress: TypeAlias = Callable[[str, Epoch], None]
"""Called after each epoch, with a title for the fit that it belongs to."""


@dataclass(frozen=True, eq=False)
class Trainer:
    data: Dataset
    recipe: Recipe
    module: nn.Module | None = None
    progress: Progress | None = None

    @property
    def metric(self) -> str:
        return metrics.resolve_metric(self.recipe.training.metric, self.data.multilabel)

    def warn_of_unused_edges(self) -> None:
        graph = self.data.graph
        if self.recipe.model.kind == "mlp" and (graph.directed or graph.weights is not None):
            logging.getLogger("nodewise").warning("An MLP reads no edges, so their weights and direction play no part.")

    def fit(self, split: Split, title: str, **training: Any) -> Predictor:
        """Train on the split's training labels, with these `training` settings changed."""
        progress = self.progress and partial(self.progress, title)
        return Predictor.fit(self.data.task(split), self.recipe.set({"training": training}), self.module, progress)

    def predict(self, predictor: Predictor, split: Split, nodes: np.ndarray) -> np.ndarray:
        """Probabilities for held-out nodes, from the split's training labels alone."""
        return predictor.probabilities(self.data.graph, self.data.features, self.data.labels_of(split.train), nodes)
