"""What every fitted recipe can do."""

from __future__ import annotations

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import nn

from nodewise import metrics, propagation
from nodewise.dataset import Labels, Matrix, Task
from nodewise.graph import Graph
from nodewise.recipes import Recipe
from nodewise.training import History, Progress, Stop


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
    stop: Stop | None = None
    deadline: float = math.inf
    """When an ensemble must be whole, as `time.time` counts."""
    announce: Callable[[str], None] = lambda _: None
    """Takes what the user should be told."""


class Predictor(ABC):
    """A recipe, with everything that fitting it learned."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.history, self.precision = recipe, History(), "float32"
        self.plan: str | None = None
        """How a network was trained: "full", "recomputed" or "sampled"."""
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
        metric = metrics.resolve_metric(self.recipe.training.metric, task.train.values)
        return metric if metrics.can_score(metric, task.valid.values) else "accuracy"

    def for_deciding(self, probabilities: np.ndarray) -> np.ndarray:
        """What `metrics.decide` takes to follow this model's decision rule."""
        return probabilities

    def decide(self, probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
        return metrics.decide(self.for_deciding(probabilities), multilabel)

    def for_scoring(self, metric: str, probabilities: np.ndarray) -> np.ndarray:
        """What `metrics.score` takes: rankings are of the probabilities, and the other metrics of the decisions."""
        return probabilities if metric in metrics.RANKINGS else self.for_deciding(probabilities)

    def score(self, metric: str, labels: np.ndarray, probabilities: np.ndarray) -> float:
        return metrics.score(metric, labels, self.for_scoring(metric, probabilities))

    def settled(self, fits: Sequence[Self]) -> tuple[Recipe, dict[str, Any]]:
        """The recipe and the choices for a fit without validation labels, from `fits`: this one and its like."""
        epochs = round(np.mean([each.history.best_epoch for each in fits]))
        return self.recipe.set_usable({"training.epochs": epochs}), self.choices

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The whole predictor, as JSON values and named arrays."""
        state, arrays = self.state()
        common = {"choices": self.choices, "precision": self.precision, "history": asdict(self.history)}
        return {"state": state, "recipe": self.recipe.to_dict()} | common, arrays

    def unpack(self, record: dict[str, Any], arrays: dict[str, np.ndarray], module: nn.Module | None = None) -> Self:
        self.precision, self.choices = record["precision"], record["choices"]
        self.history = History.from_dict(record["history"])
        self.restore(record["state"], arrays, module)
        return self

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


class TrainedPredictor(Predictor):
    """A model that Correct & Smooth may follow. Its settings are the `choices`."""

    @abstractmethod
    def _uncorrected(self, graph: Graph, features: Matrix, known: Labels, nodes: np.ndarray) -> np.ndarray: ...

    def _tune_correction(self, task: Task, job: Job) -> None:
        self.choices, enabled = job.choices, self.recipe.correct_and_smooth.enabled
        if enabled and len(task.valid):
            base = self._uncorrected(task.graph, task.features, task.train, np.arange(task.graph.num_nodes))
            metric = self.tuning_metric(task)
            self.choices = asdict(propagation.tune_correct_and_smooth(task.graph, base, task.train, task.valid, metric))
        elif enabled and not self.choices:
            warn_of_untuned_correction()

    def probabilities(self, graph: Graph, features: Matrix, known: Labels, nodes: np.ndarray) -> np.ndarray:
        if not self.choices:
            return self._uncorrected(graph, features, known, nodes)
        base = self._uncorrected(graph, features, known, np.arange(graph.num_nodes))
        settings = propagation.CorrectAndSmooth(**self.choices)
        return propagation.correct_and_smooth(graph, base, known.nodes, known.values, settings)[nodes]


def under(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays whose names start with the prefix, without it."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def warn_of_untuned_correction() -> None:
    logging.getLogger("nodewise").warning("Correct & Smooth is off: there are no validation labels to tune it.")
