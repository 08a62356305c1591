"""Fits one recipe on the splits of one data set."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from torch import nn

from nodewise import metrics
from nodewise.dataset import Dataset, Split, fingerprint
from nodewise.pipeline import Job, Predictor, make_predictor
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
    checkpoints: Path | None = None
    """A folder from which stopped fits resume."""
    memory: float = 0
    used_checkpoints: list[Path] = field(default_factory=list)

    @property
    def metric(self) -> str:
        return metrics.resolve_metric(self.recipe.training.metric, self.data.multilabel)

    @property
    def identity(self) -> str:
        """A hash of what a fit depends on beside its recipe and split."""
        weights = [] if self.module is None else [each.float().numpy() for each in self.module.state_dict().values()]
        return fingerprint(version("nodewise"), self.data.fingerprint, repr(self.module), *weights)

    def warn_of_unused_edges(self) -> None:
        graph, model, features = self.data.graph, self.recipe.model, self.recipe.features
        reads_edges = features.topology or features.deepwalk or self.recipe.correct_and_smooth.enabled
        log = logging.getLogger("nodewise")
        if model.kind == "mlp" and graph.weighted and not reads_edges:
            log.warning(f"The recipe {self.recipe.name} reads no edges, so their weights play no part.")
        if model.kind in ("mlp", "label-propagation") and graph.directed:
            log.warning(f"The recipe {self.recipe.name} makes no use of the edges' direction.")
        if graph.edge_features is not None and not (
            features.edge_sums or model.edge_features or model.kind == "custom"
        ):
            log.warning(f"The recipe {self.recipe.name} makes no use of the edge features.")

    def fit(self, split: Split, title: str, choices: dict[str, Any] | None = None, **training: Any) -> Predictor:
        """Train on the split's training labels, with these `training` settings changed."""
        predictor = make_predictor(self.recipe.set({"training": training}))
        checkpoint = None
        if self.checkpoints:
            key = fingerprint(self.identity, predictor.recipe.to_toml(), split.train, split.valid)
            self.used_checkpoints.append(checkpoint := self.checkpoints / f"{key}.safetensors")
        progress = self.progress and partial(self.progress, title)
        predictor.fit(self.data.task(split), Job(self.module, progress, checkpoint, self.memory, choices or {}))
        return predictor

    def predict(self, predictor: Predictor, split: Split, nodes: np.ndarray) -> np.ndarray:
        """Probabilities for held-out nodes, from the split's training labels alone."""
        return predictor.probabilities(self.data.graph, self.data.features, self.data.labels_of(split.train), nodes)


def quick_recipe(name: str) -> Recipe:
    """A named recipe, made small for the experiments of a diagnosis."""
    recipe = Recipe.load(name)
    return recipe.set({"model.width": 64, "training.epochs": 200, "training.patience": 50}) if recipe.trains else recipe
