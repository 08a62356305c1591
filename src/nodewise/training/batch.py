"""A batch: the part of the graph and the features that some nodes' outputs depend on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from nodewise import ops
from nodewise.dataset import Labels, Matrix
from nodewise.features.scaling import Scaled
from nodewise.graph import REORDER_FROM, Graph
from nodewise.kernels.devices import CPU, upload
from nodewise.nn.blockwise import Blockwise, LazyRows
from nodewise.sampling import Sampler, rings


@dataclass(frozen=True, eq=False)
class Inputs:
    """A whole graph, with its features ready for a network. `side` is CS-GNN's side information on nodes."""

    graph: Graph
    features: Matrix | Scaled
    side: np.ndarray | None = None
    blockwise: bool = False
    """Whether inference should go a block of rows at a time."""
    device: torch.device = CPU
    """Where batches go."""

    def rows(self, nodes: np.ndarray | slice | None, dtype: torch.dtype) -> ops.Features:
        """The features of these nodes, or of all."""
        features = self.features if nodes is None else self.features[nodes]
        return ops.as_features(features[:] if isinstance(features, Scaled) else features, dtype, self.device)

    def batch(
        self, nodes: np.ndarray | None, blocks: Any, targets: np.ndarray, dtype: torch.dtype, graph: Any = None
    ) -> Batch:
        """A batch of these nodes, or of all. `targets` are rows of the network's output."""
        lazy, side = isinstance(blocks, Blockwise), self.side
        x = LazyRows(lambda rows: self.rows(rows, dtype)) if lazy else self.rows(nodes, dtype)
        beside = None if side is None else ops.as_features(side if nodes is None else side[nodes], dtype, self.device)
        numbers = np.arange(self.graph.num_nodes) if nodes is None else nodes
        return Batch(numbers, blocks, x, cast(Tensor | None, beside), upload(targets, self.device), graph)


@dataclass(frozen=True, eq=False)
class Batch:
    nodes: np.ndarray
    """The whole graph's number of each row of x."""
    blocks: Graph | Blockwise | list[Graph]
    """What the network is called with: for each layer, only the rows that the next one reads."""
    x: Any
    """`ops.Features` or, for blocks, `LazyRows`."""
    side: Tensor | None
    target_rows: Tensor
    """Where the targets are in the network's output."""
    graph: Graph | Blockwise | None = None
    """All the edges among `nodes`. A sampled batch doesn't have them."""
    label_columns: Tensor | None = None
    """Label input, to go beside x."""
    truth: Tensor | None = None
    """The labels of the first targets. Any further targets are for consistency training."""

    def scored_on(self, labels: Labels) -> Batch:
        return replace(self, truth=upload(labels.values.astype(np.int64), self.target_rows.device))

    @property
    def joined(self) -> Any:
        """x, with any label columns. They are copied together only when read, so that the copy is soon free."""
        if self.label_columns is None:
            return self.x
        lazy = isinstance(self.x, LazyRows)
        return self.x.beside(self.label_columns) if lazy else ops.Columns((self.x, self.label_columns))


@dataclass(frozen=True)
class Reach:
    """What a network's output at a node depends on."""

    hops: Sequence[bool] | None
    """For each layer, whether it reads the graph. None stands for the whole graph, in its own order."""
    passes: int = 1
    whole_hidden_layers: bool = False
    """Batch norm, while training, makes every node depend on every other."""


def exact_batch(inputs: Inputs, targets: np.ndarray, reach: Reach, dtype: torch.dtype) -> Batch:
    graph = inputs.graph
    if reach.hops is None or len(targets) == graph.num_nodes:
        return inputs.batch(None, graph, targets, dtype, graph)
    if not any(reach.hops):
        alone = _edgeless(len(targets))
        return inputs.batch(targets, alone, np.arange(len(targets)), dtype, alone)
    nodes, sizes = _layer_sizes(graph, targets, reach.hops, reach)
    part = graph.subgraph(nodes)
    blocks, previous = [], part
    for hop, sources, rows in zip(reach.hops, [len(nodes), *sizes], sizes, strict=False):
        previous = previous.block(rows, sources) if hop else previous  # Each shares the arrays of the one before.
        blocks.append(previous if hop else _edgeless(rows))
    order = np.argsort(nodes[: len(targets)])
    target_rows = order[np.searchsorted(nodes[order], targets)]
    return inputs.batch(nodes, blocks, target_rows, dtype, part)


def _layer_sizes(graph: Graph, targets: np.ndarray, hops: Sequence[bool], reach: Reach) -> tuple[np.ndarray, list[int]]:
    """The nodes that are needed, targets first, and how many of them each layer must compute."""
    if reach.whole_hidden_layers:
        groups = [targets, np.setdiff1d(np.arange(graph.num_nodes), targets, assume_unique=True)]
        sizes = [graph.num_nodes] * (len(hops) - 1) + [len(targets)]
    else:
        groups = rings(graph, targets, sum(hops) * reach.passes)
        sizes = [sum(map(len, groups[: 1 + sum(hops[layer + 1 :])])) for layer in range(len(hops))]
    if sum(map(len, groups)) >= REORDER_FROM:
        groups = [group[np.argsort(graph.locality[group], kind="stable")] for group in groups]
    return np.concatenate(groups), sizes


def blockwise_batch(inputs: Inputs, targets: np.ndarray, dtype: torch.dtype) -> Batch:
    """The whole graph, with no feature read until its block is computed."""
    blocks = Blockwise(inputs.graph)
    return inputs.batch(None, blocks, targets, dtype, blocks)


def sampled_batch(
    inputs: Inputs, targets: np.ndarray, hops: Sequence[bool], sampler: Sampler, seed: int, dtype: torch.dtype
) -> Batch:
    nodes, sampled = sampler.sample(targets, sum(hops), seed)
    blocks: list[Graph] = []
    for hop in hops:
        blocks.append(sampled.pop(0) if hop else _edgeless(blocks[-1].num_nodes if blocks else len(nodes)))
    return inputs.batch(nodes, blocks, np.arange(len(targets)), dtype)


def _edgeless(nodes: int) -> Graph:
    return Graph(np.zeros(nodes + 1, np.int64), [])
