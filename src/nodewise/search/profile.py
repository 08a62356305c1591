"""What the search knows of a task before it trains: the diagnosis, and what a model would cost."""

import math
from dataclasses import dataclass

import scipy.sparse as sp

from nodewise import diagnostics
from nodewise.dataset import Task
from nodewise.diagnostics.homophily import Mixing
from nodewise.diagnostics.labels import ENOUGH_PAIRS, labelled_pairs
from nodewise.graph import Graph
from nodewise.nn import Shape
from nodewise.pipeline.memory import NetworkMemory, batch_nodes, entries_read, propagation_bytes, table_bytes
from nodewise.pipeline.trees import table_width
from nodewise.recipes import Recipe

_BUDGETS = (20, 30, 60, 120, 300, 600, 1200, 1800, 3600)
_AGREEMENT = 0.25
_WIDE = 128  # Columns.
_FEW_FOR_A_CLASS, _LOW_RATE = 60, 0.2
_MOST_CELLS = 2**26  # λ_f is measured on as many columns as keep entries × columns below this.

# Seconds on one core. They are rough, and only size the candidates: the clock decides when each one stops.
_PER_LAYER, _PER_HIDDEN_CELL, _PER_GATHERED_CELL, _PER_PRODUCT_TERM = 7e-4, 2.2e-8, 3e-10, 1e-10
_PER_TREE, _PER_TREE_CELL = 5e-4, 1.5e-9
_PER_ATTENDED_EDGE = 2e-8
_PER_TOPOLOGY_ENTRY, _PER_WALKED_NODE = 5e-6, 1.5e-3
_TUNING_STEPS = 500  # Label propagation tries ten settings, of 50 steps each.


@dataclass(frozen=True, eq=False)
class Profile:
    task: Task
    homophily: float | None
    """λ_l against chance: 1 if neighbours always agree, 0 at chance. None where too few edges join labelled nodes."""
    feature_smoothness: float
    speed: float
    """That of one fit here, against one core's."""

    @classmethod
    def of(cls, task: Task, speed: float = 1.0) -> "Profile":
        """From the training labels alone."""
        pairs = labelled_pairs(task.graph, task.train, task.num_classes)
        mixing = Mixing(pairs)
        known = pairs.count >= ENOUGH_PAIRS or mixing.against_chance in ("above", "below")
        homophily = (mixing.adjusted_homophily if mixing.against_chance != "chance" else 0.0) if known else None
        columns = task.features[:, : max(8, _MOST_CELLS // max(1, task.graph.num_entries))]
        return cls(task, homophily, diagnostics.feature_smoothness(task.graph, columns) or 0.0, speed)

    @property
    def neighbours_agree(self) -> bool:
        """Without evidence, it is the better guess. Nodes with many labels never agree in all of them."""
        return self.homophily is None or self.homophily > (0 if self.task.train.multilabel else _AGREEMENT)

    @property
    def few_labels(self) -> bool:
        task = self.task
        return len(task.train) < min(_FEW_FOR_A_CLASS * task.num_classes, _LOW_RATE * task.graph.num_nodes)

    @property
    def wide(self) -> bool:
        return self.task.features.shape[1] > _WIDE

    @property
    def crowded(self) -> bool:
        """Whether a row holds so many numbers that the first layer would take most of the time."""
        return self.task.features.size > _WIDE * self.task.graph.num_nodes

    @property
    def wordlike(self) -> bool:
        """Whether the features look like counts of words."""
        features = self.task.features
        return self.wide and isinstance(features, sp.csr_array) and bool(features.min() >= 0)

    @property
    def mean_degree(self) -> float:
        return self.task.graph.num_entries / self.task.graph.num_nodes

    def epoch_seconds(self, recipe: Recipe) -> float:
        return self._core_seconds(recipe) / self.speed if recipe.trains else self.diffusion_seconds(_TUNING_STEPS)

    def _core_seconds(self, recipe: Recipe) -> float:
        task, model = self.task, recipe.model
        if model.kind == "trees":
            columns = table_width(recipe, task.graph, task.features.shape[1], task.num_classes)
            cells = len(task.train) * (columns + task.features.size / task.graph.num_nodes)
            outputs = 1 if task.num_classes == 2 and not task.train.multilabel else task.num_classes
            return outputs * (_PER_TREE + _PER_TREE_CELL * cells * (1 - recipe.trees.column_dropout))
        if recipe.sampler.kind == "neighbor":
            return self._sampled_seconds(recipe)
        width = model.width * model.heads if model.hidden_layers else task.num_classes
        hops = recipe.hops
        components = recipe.features.components
        inputs = task.graph.num_nodes * (components + task.num_classes) + (0 if components else 4 * task.features.size)
        attention = (
            (model.kind in ("gat", "cs-gnn")) * hops * model.heads * entries_read(task.graph) * _PER_ATTENDED_EDGE
        )
        one_pass = _network_seconds(task.graph, model.layers, hops, width) + inputs * width * _PER_PRODUCT_TERM
        return (one_pass + attention) * recipe.consistency.passes

    def _sampled_seconds(self, recipe: Recipe) -> float:
        """The batches, and the exact validation: about a third of a full-batch epoch."""
        task, width = self.task, recipe.model.width * recipe.model.heads
        nodes = batch_nodes(recipe, task.graph, len(task.train))
        batches = math.ceil(len(task.train) * (1 - recipe.label_input.rate) / recipe.sampler.batch_size)
        inputs = task.features.size / task.graph.num_nodes + task.num_classes
        cells = nodes[0] * inputs / 4 + sum(nodes[1:]) * width
        return batches * cells * _PER_HIDDEN_CELL + self._core_seconds(recipe.set({"sampler.kind": "full"})) / 3

    def bytes_needed(self, recipe: Recipe) -> int:
        """In the way that the recipe says. A network that would need more in full batch is not quietly sampled."""
        task, graph = self.task, self.task.graph
        columns = min(task.features.shape[1], recipe.features.components or task.features.shape[1])
        if recipe.model.kind == "trees":
            return table_bytes(graph, task.features, table_width(recipe, graph, columns, task.num_classes))
        if not recipe.trains:
            return propagation_bytes(graph, task.num_classes)
        shape = Shape(columns + task.num_classes, task.num_classes, feature_smoothness=self.feature_smoothness)
        network = NetworkMemory(recipe, shape, graph, task.features, "float32", len(task.train))
        return network.sampled(blockwise=True) if recipe.sampler.kind == "neighbor" else network.full_batch(True)

    def preparation_seconds(self, recipe: Recipe) -> float:
        """What a fit spends before its first epoch, where it can't be stopped."""
        graph, features = self.task.graph, recipe.features
        seconds = features.topology * _PER_TOPOLOGY_ENTRY * graph.num_entries
        seconds += bool(features.deepwalk) * _PER_WALKED_NODE * graph.num_nodes
        if recipe.model.kind == "trees":
            columns = table_width(recipe, graph, self.task.features.shape[1], self.task.num_classes)
            seconds += columns * (graph.num_entries * _PER_GATHERED_CELL + 2 * graph.num_nodes * _PER_HIDDEN_CELL)
        return seconds

    def diffusion_seconds(self, steps: int) -> float:
        graph, classes = self.task.graph, self.task.num_classes
        cells = (graph.num_entries + graph.num_nodes) * (6 + classes)
        return steps * (_PER_LAYER / 10 + cells * _PER_GATHERED_CELL) / self.speed


def default_seconds(graph: Graph) -> float:
    """It grows with the root of an ordinary network's cost: large graphs get longer, and try fewer candidates."""
    wanted = 450 * math.sqrt(_network_seconds(graph, layers=3, hops=3, width=64))
    return next((each for each in _BUDGETS if each >= wanted), _BUDGETS[-1])


def _network_seconds(graph: Graph, layers: int, hops: int, width: int) -> float:
    by_layer = _PER_LAYER + graph.num_nodes * width * _PER_HIDDEN_CELL * (1 + graph.directed / 2)
    return layers * by_layer + hops * entries_read(graph) * width * _PER_GATHERED_CELL
