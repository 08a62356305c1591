"""A batch: the part of the graph and the features that some nodes' outputs depend on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nodewise import ops
from nodewise.dataset import Matrix
from nodewise.features.scaling import Scaled
from nodewise.graph import REORDER_FROM, Graph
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

    def rows(self, nodes: np.ndarray | slice | None, dtype: torch.dtype) -> tuple[ops.Features, Tensor | None]:
        """The features and the side information of these nodes, or of all."""
        features, side = (each if each is None or nodes is None else each[nodes] for each in (self.features, self.side))
        features = features[:] if isinstance(features, Scaled) else features
        return ops.as_features(features, dtype), None if side is None else ops.to_dense(ops.as_features(side, dtype))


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

    @property
    def joined(self) -> Any:
        """x, with any label columns."""
        if self.label_columns is None:
            return self.x
        lazy = isinstance(self.x, LazyRows)
        return self.x.beside(self.label_columns) if lazy else ops.join_columns([self.x, self.label_columns])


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
        return Batch(np.arange(graph.num_nodes), graph, *inputs.rows(None, dtype), torch.tensor(targets), graph)
    if not any(reach.hops):
        alone = _edgeless(len(targets))
        return Batch(targets, alone, *inputs.rows(targets, dtype), torch.arange(len(targets)), alone)
    nodes, sizes = _layer_sizes(graph, targets, reach.hops, reach)
    part = graph.subgraph(nodes)
    blocks = [
        part.block(rows, sources) if hop else _edgeless(rows)
        for hop, sources, rows in zip(reach.hops, [len(nodes), *sizes], sizes, strict=False)
    ]
    order = np.argsort(nodes[: len(targets)])
    target_rows = order[np.searchsorted(nodes[order], targets)]
    return Batch(nodes, blocks, *inputs.rows(nodes, dtype), torch.from_numpy(target_rows), part)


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
    blocks, x = Blockwise(inputs.graph), LazyRows(lambda rows: inputs.rows(rows, dtype)[0])
    side = None if inputs.side is None else ops.to_dense(ops.as_features(inputs.side, dtype))
    return Batch(np.arange(inputs.graph.num_nodes), blocks, x, side, torch.tensor(targets), blocks)


def sampled_batch(
    inputs: Inputs, targets: np.ndarray, hops: Sequence[bool], sampler: Sampler, seed: int, dtype: torch.dtype
) -> Batch:
    nodes, sampled = sampler.sample(targets, sum(hops), seed)
    blocks: list[Graph] = []
    for hop in hops:
        blocks.append(sampled.pop(0) if hop else _edgeless(blocks[-1].num_nodes if blocks else len(nodes)))
    return Batch(nodes, blocks, *inputs.rows(nodes, dtype), torch.arange(len(targets)))


def _edgeless(nodes: int) -> Graph:
    return Graph(np.zeros(nodes + 1, np.int64), [])
