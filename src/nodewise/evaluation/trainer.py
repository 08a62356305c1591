"""Fits one recipe on the splits of one data set."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from torch import nn

from nodewise import metrics, search
from nodewise.dataset import Dataset, Split, fingerprint
from nodewise.pipeline import Job, Predictor, make_predictor
from nodewise.recipes import Recipe
from nodewise.training import Epoch

Progress: TypeAlias = Callable[[str, Epoch | search.SearchStep], None]
"""Called after each epoch, or each step of a search, with a title for the fit that it belongs to."""


@dataclass(frozen=True, eq=False)
class Trainer:
    data: Dataset
    recipe: Recipe
    module: nn.Module | None = None
    progress: Progress | None = None
    checkpoints: Path | None = None
    """A folder from which stopped fits resume."""
    memory: float = 0
    overhead: float = 0
    """Seconds of the time budget that the caller needs for itself."""
    used_checkpoints: list[Path] = field(default_factory=list)
    said: set[str] = field(default_factory=set)

    @cached_property
    def metric(self) -> str:
        """The default follows the classes' shares, leaving out the labels that the data marks for testing."""
        data = self.data
        nodes = np.union1d(data.splits[0].train, data.splits[0].valid) if data.splits else data.labelled
        return metrics.resolve_metric(self.recipe.training.metric, data.labels[nodes])

    @property
    def seconds(self) -> float:
        """The time for one result. A search that is given neither a time nor a count gets one by the graph's size."""
        recipe = self.recipe
        unbounded = recipe.searches and not (recipe.search.candidates or recipe.search.epochs)
        return recipe.training.seconds or (search.default_seconds(self.data.graph) if unbounded else math.inf)

    @property
    def identity(self) -> str:
        """A hash of what a fit depends on beside its recipe and split."""
        tensors = [] if self.module is None else self.module.state_dict().values()
        weights = [each.float().cpu().numpy() for each in tensors]
        return fingerprint(version("nodewise"), self.data.fingerprint, repr(self.module), *weights)

    def announce(self, unit: str = "") -> None:
        """Say what was decided for the user, and what the recipe leaves unused."""
        log, recipe = logging.getLogger("nodewise"), self.recipe
        if recipe.training.metric == "auto" and self.metric != "accuracy":
            reason = "A node may have several labels" if self.data.multilabel else "The classes are imbalanced"
            log.info(f"{reason}, so the metric is {self.metric}, not accuracy. --metric changes it.")
        if recipe.searches and math.isfinite(self.seconds):
            log.info(
                f"The time budget is {self.seconds:,g} s{unit}." + " --time changes it." * (not recipe.training.seconds)
            )
        if not (recipe.searches or recipe.members):
            self._warn_of_unused_edges()

    def _warn_of_unused_edges(self) -> None:
        graph, model, features = self.data.graph, self.recipe.model, self.recipe.features
        log = logging.getLogger("nodewise")
        if graph.weighted and not self.recipe.reads_edges:
            log.warning(f"The recipe {self.recipe.name} reads no edges, so their weights play no part.")
        if model.kind in ("mlp", "label-propagation") and graph.directed:
            log.warning(f"The recipe {self.recipe.name} makes no use of the edges' direction.")
        if graph.edge_features is not None and not (
            features.edge_sums or model.edge_features or model.kind == "custom"
        ):
            log.warning(f"The recipe {self.recipe.name} makes no use of the edge features.")

    def fit(
        self, split: Split, title: str, budget: search.Budget | None = None, job: Job | None = None, **training: Any
    ) -> Predictor:
        """Train on the split's training labels, with these `training` settings changed.

        A search takes the `budget`. Of the `job`, only the choices and the deadline count.
        """
        recipe, task = self.recipe.set({"training": {"metric": self.metric} | training}), self.data.task(split)
        progress, checkpoint = self.progress and partial(self.progress, title), None
        if recipe.searches:
            return search.search(recipe, task, budget or search.Budget(self.seconds), self.memory, progress)
        if self.checkpoints:
            key = fingerprint(self.identity, recipe.to_toml(), split.train, split.valid)
            self.used_checkpoints.append(checkpoint := self.checkpoints / f"{key}.safetensors")
        predictor = make_predictor(recipe)
        job = replace(job or Job(), module=self.module, progress=progress, checkpoint=checkpoint, memory=self.memory)
        predictor.fit(task, replace(job, announce=self._say_once))
        return predictor

    def _say_once(self, message: str) -> None:
        if message not in self.said:
            self.said.add(message)
            logging.getLogger("nodewise").info(message)

    def predict(self, predictor: Predictor, split: Split, nodes: np.ndarray) -> np.ndarray:
        """Probabilities for held-out nodes, from the split's training labels alone."""
        return predictor.probabilities(self.data.graph, self.data.features, self.data.labels_of(split.train), nodes)


def quick_recipe(name: str) -> Recipe:
    """A named recipe, made small for the experiments of a diagnosis."""
    recipe = Recipe.load(name)
    return recipe.set({"model.width": 64, "training.epochs": 200, "training.patience": 50}) if recipe.trains else recipe
