"""What every fitted recipe can do, and the one that trains nothing: label propagation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from nodewise import metrics, propagation
from nodewise.dataset import Labels, Matrix, Task
from nodewise.graph import Graph
from nodewise.pipeline import memory
from nodewise.recipes import Recipe
from nodewise.training import History, Progress

_BUFFERS = 6  # Of nodes × classes, in label propagation.


@dataclass(frozen=True)
class Job:
    """What a fit needs beside its task and its recipe."""

    module: nn.Module | None = None
    progress: Progress | None = None
    checkpoint: Path | None = None
    memory: float = 0
    """A limit in GiB; 0 for the machine's own."""
    choices: dict[str, Any] = field(default_factory=dict)
    """An earlier fit's `choices`, for a fit that has no validation labels to make its own on."""


class Predictor(ABC):
    """A recipe, with everything that fitting it learned."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.history, self.precision = recipe, History(), "float32"
        self.choices: dict[str, Any] = {}
        """What was chosen on the validation labels, as JSON values."""

    @property
    def parameters(self) -> int:
        return 0

    @property
    def reach(self) -> int | None:
        """How many edges away a prediction looks; None if there is no telling."""
        return None

    def tuning_metric(self, task: Task) -> str:
        metric = metrics.resolve_metric(self.recipe.training.metric, task.train.multilabel)
        return metric if metrics.can_score(metric, task.valid.values) else "accuracy"

    @abstractmethod
    def fit(self, task: Task, job: Job) -> None: ...

    @abstractmethod
    def probabilities(self, graph: Graph, features: Matrix, known: Labels, nodes: np.ndarray) -> np.ndarray:
        """The class probabilities of distinct `nodes`."""

    @abstractmethod
    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What `restore` needs beside the attributes above: JSON values, and named arrays."""

    @abstractmethod
    def restore(self, record: dict[str, Any], arrays: dict[str, np.ndarray], module: nn.Module | None) -> None: ...


class PropagationPredictor(Predictor):
    def fit(self, task: Task, job: Job) -> None:
        settings, self.classes, self.choices = self.recipe.propagation, task.num_classes, job.choices
        memory.check(_BUFFERS * 4 * task.graph.num_nodes * self.classes + memory.graph_bytes(task.graph), job.memory)
        if settings.tune and len(task.valid):
            metric = self.tuning_metric(task)
            alpha, normalization = propagation.tune_label_propagation(
                task.graph, task.train, task.valid, self.classes, metric, steps=settings.steps, clip=settings.clip
            )
            self.choices = {"alpha": alpha, "normalization": normalization}

    def probabilities(self, graph: Graph, features: Matrix, known: Labels, nodes: np.ndarray) -> np.ndarray:
        settings = {key: getattr(self.recipe.propagation, key) for key in ("alpha", "normalization", "steps", "clip")}
        return propagation.label_propagation(graph, known.nodes, known.values, self.classes, **settings | self.choices)[
            nodes
        ]

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"classes": self.classes}, {}

    def restore(self, record: dict[str, Any], arrays: dict[str, np.ndarray], module: nn.Module | None) -> None:
        self.classes = record["classes"]
