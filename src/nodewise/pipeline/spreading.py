"""Label propagation as a fitted recipe."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import nn

from nodewise import propagation
from nodewise.dataset import Labels, Matrix, Task
from nodewise.graph import Graph
from nodewise.pipeline import memory
from nodewise.pipeline.predictor import Job, Predictor


class PropagationPredictor(Predictor):
    def fit(self, task: Task, job: Job) -> None:
        settings, self.classes, self.choices = self.recipe.propagation, task.num_classes, job.choices
        memory.check(memory.propagation_bytes(task.graph, self.classes), job.memory)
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
