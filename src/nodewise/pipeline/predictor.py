"""A predictor: a recipe with everything that fitting it learned."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import nn

from nodewise import training
from nodewise.dataset import Labels, Matrix, Task
from nodewise.errors import InputError
from nodewise.features import scaling
from nodewise.graph import Graph
from nodewise.nn import Network
from nodewise.pipeline import resources
from nodewise.recipes import Recipe


@dataclass(eq=False)
class Predictor:
    recipe: Recipe
    precision: str
    classifier: training.Classifier
    scale: np.ndarray | None
    history: training.History = field(default_factory=training.History)

    @classmethod
    def untrained(cls, task: Task, recipe: Recipe, precision: str, module: nn.Module | None = None) -> Predictor:
        """A predictor of the right shape, with seeded weights. It takes a copy of the user's `module`."""
        if (module is None) == (recipe.model.kind == "custom"):
            raise InputError("model.kind = custom goes with your own network: pass it as `module=`, from Python.")
        inputs = task.features.shape[1] + (task.num_classes if recipe.label_input.rate else 0)
        network = (
            Network(recipe, inputs, task.num_classes, task.graph.directed) if module is None else copy.deepcopy(module)
        )
        classifier = training.Classifier(
            network, recipe, task.num_classes, task.train.multilabel, getattr(torch, precision)
        )
        return cls(recipe, precision, classifier, None)

    @classmethod
    def fit(
        cls, task: Task, recipe: Recipe, module: nn.Module | None = None, progress: training.Progress | None = None
    ) -> Predictor:
        with torch.random.fork_rng([]), resources.using_threads(resources.useful_threads(recipe, task.graph)):
            torch.default_generator.manual_seed(recipe.training.seed)
            predictor = cls.untrained(task, recipe, resources.resolve_precision(recipe, task.graph), module)
            if recipe.features.scale == "standard":
                predictor.scale = scaling.fit_scale(task.features)
            prepared = replace(task, features=predictor._prepare(task.features))
            predictor.history = training.train(predictor.classifier, prepared, recipe, progress)
        return predictor

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.classifier.parameters())

    def probabilities(self, graph: Graph, features: Matrix, known: Labels, nodes: np.ndarray) -> np.ndarray:
        """The class probabilities of distinct `nodes`. Only their neighbourhood is computed."""
        batch = self.classifier.batch(graph, self._prepare(features), known, nodes)
        return self.classifier.activate(self.classifier.infer(batch)).numpy()

    def _prepare(self, features: Matrix) -> Matrix:
        if self.recipe.features.scale == "row":
            return scaling.normalize_rows(features)
        return features if self.scale is None else scaling.apply_scale(features, self.scale)

    def state(self) -> dict[str, np.ndarray]:
        """What was learned, as named arrays."""
        weights = {name: value.numpy() for name, value in self.classifier.state_dict().items()}
        return weights if self.scale is None else weights | {"scale": self.scale}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.scale = state.get("scale")
        self.classifier.load_state_dict({name: torch.tensor(value) for name, value in state.items() if name != "scale"})
