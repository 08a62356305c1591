"""A fitted network, with its feature preparation before it and Correct & Smooth after it."""

from __future__ import annotations

import copy
from dataclasses import asdict, replace
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from nodewise import diagnostics, ranks, training
from nodewise.dataset import Labels, Matrix, Task
from nodewise.errors import InputError
from nodewise.features.scaling import Scaled
from nodewise.graph import Graph
from nodewise.kernels import devices
from nodewise.nn import Network, Shape
from nodewise.pipeline import calibration, resources
from nodewise.pipeline.memory import NetworkMemory
from nodewise.pipeline.plan import choose_plan
from nodewise.pipeline.predictor import Job, TrainedPredictor, under
from nodewise.pipeline.preparation import Preparation
from nodewise.sampling import rings

_WEIGHTS, _PREPARATION = "weights.", "preparation."
_TOPOLOGY_HOPS = 2


class NeuralPredictor(TrainedPredictor):
    def fit(self, task: Task, job: Job) -> None:
        recipe = self.recipe
        self.precision, self.preparation = resources.resolve_precision(recipe, task.graph), Preparation(recipe)
        # A first estimate, so that a hopeless job doesn't wait for its features.
        columns = min(task.features.shape[1], recipe.features.components or task.features.shape[1])
        least = Shape(columns * recipe.features.own, task.num_classes, feature_smoothness=0)
        choose_plan(
            NetworkMemory(recipe, least, task.graph, task.features, self.precision, len(task.train)), job.memory
        )
        inputs = self.preparation.inputs(task.graph, task.features)
        self.shape = self._measure(inputs, task)
        needs = NetworkMemory(recipe, self.shape, task.graph, inputs.features, self.precision, len(task.train))
        plan = choose_plan(needs, job.memory)
        self.recipe, self.plan, self.blockwise = plan.recipe, plan.kind, plan.blockwise
        job.announce(str(plan))
        threads = resources.network_threads(recipe, self.shape, task.graph, getattr(torch, self.precision))
        with devices.seeded(recipe.training.seed), threads:
            self._build(task.train.multilabel, job.module)
            if isinstance(network := self.classifier.network, Network):
                network.recomputes = plan.kind == "recomputed"
            self._start_at_label_shares(task)
            inputs = self._planned(inputs)
            self.history = training.train(
                self.classifier, inputs, task.train, task.valid, job.progress, job.checkpoint, job.stop
            )
        self._tune_correction(task, job)

    def _planned(self, inputs: training.Inputs) -> training.Inputs:
        """Move the network to the job's device, and send the batches there. Ranks divide inference by its blocks."""
        network, device = self.classifier.network, devices.current()
        blockwise = self.blockwise or inputs.graph.is_large or ranks.current().size > 1
        network.to(device)
        return replace(inputs, blockwise=blockwise and isinstance(network, Network), device=device)

    def _measure(self, inputs: training.Inputs, task: Task) -> Shape:
        """Only training labels go into CS-GNN's label smoothness."""
        model, graph, smoothness = self.recipe.model, task.graph, {}
        if model.kind == "cs-gnn" and model.smoothness_width:
            features = inputs.features.source if isinstance(inputs.features, Scaled) else inputs.features
            smoothness["feature_smoothness"] = diagnostics.feature_smoothness(graph, features) or 0.0
        if model.kind == "cs-gnn" and model.cut:
            smoothness["label_smoothness"] = diagnostics.model_label_smoothness(graph, task.train, task.num_classes)
        return Shape(
            inputs=inputs.features.shape[1] + (task.num_classes if self.recipe.label_input.rate else 0),
            classes=task.num_classes,
            directed=graph.directed,
            edge_inputs=graph.edge_features.shape[1] if model.edge_features and graph.edge_features is not None else 0,
            side_inputs=0 if inputs.side is None else inputs.side.shape[1],
            **smoothness,
        )

    def _build(self, multilabel: bool, module: nn.Module | None) -> None:
        if (module is None) == (self.recipe.model.kind == "custom"):
            raise InputError("model.kind = custom goes with your own network: pass it as `module=`, from Python.")
        network = Network(self.recipe, self.shape) if module is None else copy.deepcopy(module)
        dtype = getattr(torch, self.precision)
        self.classifier = training.Classifier(network, self.recipe, self.shape.classes, multilabel, dtype)

    @torch.no_grad()
    def _start_at_label_shares(self, task: Task) -> None:
        """Most labels of multi-label data are rare. From a bias of 0, the first epochs would learn only that."""
        if task.train.multilabel and isinstance(network := self.classifier.network, Network):
            shares = calibration.class_shares(task.train.values)
            cast(torch.Tensor, network.layers[-1].bias).copy_(torch.from_numpy(shares).logit())

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.classifier.network.parameters())

    @property
    def reach(self) -> int | None:
        if self.choices or not isinstance(self.classifier.network, Network):
            return None
        return self._network_reach + _TOPOLOGY_HOPS * self.recipe.features.topology

    @property
    def _network_reach(self) -> int:
        return sum(cast(Network, self.classifier.network).hops) * (1 + self.recipe.label_input.reuse)

    def _uncorrected(self, graph: Graph, features: Matrix, known: Labels, nodes: np.ndarray) -> np.ndarray:
        """Where the reach is known, only the nodes' neighbourhood is prepared and computed."""
        half, in_blocks = graph.num_nodes // 2, graph.is_large or self.blockwise
        needed = nodes
        if self.reach is not None and len(nodes) < half:
            needed = np.concatenate(rings(graph, nodes, self._network_reach))
            if len(graph.row_ranges(needed)) == 1 if in_blocks else len(needed) < half:
                inputs = self.preparation.inputs(graph, features, needed)
                return self._base_probabilities(inputs, known.among(needed), np.arange(len(nodes)))
        inputs = self.preparation.inputs(graph, features)
        if len(needed) >= half and len(nodes) < graph.num_nodes and not in_blocks:  # Quicker than cutting a part out.
            return self._base_probabilities(inputs, known, np.arange(graph.num_nodes))[nodes]
        return self._base_probabilities(inputs, known, nodes)

    def _base_probabilities(self, inputs: training.Inputs, known: Labels, nodes: np.ndarray) -> np.ndarray:
        with resources.network_threads(self.recipe, self.shape, inputs.graph, self.classifier.dtype):
            logits = training.Inference(self.classifier, self._planned(inputs), known, nodes)()
            return self.classifier.activate(logits).numpy()

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        weights = self.classifier.network.state_dict()
        arrays = {_WEIGHTS + name: value.cpu().numpy() for name, value in weights.items()}
        arrays |= {_PREPARATION + name: value for name, value in self.preparation.fitted.items()}
        record = {"shape": asdict(self.shape), "multilabel": self.classifier.multilabel, "blockwise": self.blockwise}
        return record, arrays

    def restore(self, record: dict[str, Any], arrays: dict[str, np.ndarray], module: nn.Module | None) -> None:
        self.shape, self.preparation = Shape(**record["shape"]), Preparation(self.recipe, under(_PREPARATION, arrays))
        self.blockwise = record.get("blockwise", False)
        with torch.random.fork_rng([]):
            self._build(record["multilabel"], module)
        weights = {name: torch.tensor(value) for name, value in under(_WEIGHTS, arrays).items()}
        try:
            self.classifier.network.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(f"The saved weights don't fit the network: {error}") from error
