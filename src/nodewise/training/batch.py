"""A batch: the part of the graph, the features and the known labels that some nodes' outputs depend on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nodewise import ops
from nodewise.dataset import Labels, Matrix
from nodewise.graph import Graph
from nodewise.sampling import neighbourhood


@dataclass(frozen=True, eq=False)
class Batch:
    graph: Graph
    """All the batch's nodes and the edges among them."""
    blocks: Graph | list[Graph]
    """What the network is called with: for each layer, only the rows that the next one reads."""
    x: ops.Features
    target_rows: Tensor
    """Where the targets are in `graph`, and so in the network's output."""
    known_rows: Tensor
    known_labels: Tensor
    """Where the labelled nodes are in `graph`, and their labels as 0/1 rows."""


@dataclass(frozen=True)
class Reach:
    """What a network's output at a node depends on."""

    hops: Sequence[bool] | None
    """For each layer, whether it reads the graph. None if that isn't known."""
    passes: int = 1
    whole_hidden_layers: bool = False
    """Batch norm, while training, makes every node depend on every other."""


def make_batch(
    graph: Graph, features: Matrix, known: Labels, classes: int, targets: np.ndarray, reach: Reach, dtype: torch.dtype
) -> Batch:
    position = np.arange(graph.num_nodes)
    blocks: Graph | list[Graph] = graph
    if reach.hops is not None and len(targets) < graph.num_nodes:
        nodes, sizes = _layer_sizes(graph, targets, reach.hops, reach)
        position = np.full(graph.num_nodes, -1)
        position[nodes] = np.arange(len(nodes))
        graph, features = graph.subgraph(nodes), features[nodes]
        blocks = [
            (graph if hop else Graph.from_edges([], [], rows)).block(rows, sources if hop else rows)
            for hop, sources, rows in zip(reach.hops, [len(nodes), *sizes], sizes, strict=False)
        ]
    inside = position[known.nodes] >= 0
    return Batch(
        graph=graph,
        blocks=blocks,
        x=ops.as_features(features, dtype),
        target_rows=torch.from_numpy(position[targets]),
        known_rows=torch.from_numpy(position[known.nodes[inside]]),
        known_labels=torch.from_numpy(known.indicators(classes)[inside]).to(dtype),
    )


def _layer_sizes(graph: Graph, targets: np.ndarray, hops: Sequence[bool], reach: Reach) -> tuple[np.ndarray, list[int]]:
    """The nodes that are needed, targets first, and how many of them each layer must compute."""
    if reach.whole_hidden_layers and any(hops):
        nodes = np.concatenate([targets, np.setdiff1d(np.arange(graph.num_nodes), targets, assume_unique=True)])
        return nodes, [len(nodes)] * (len(hops) - 1) + [len(targets)]
    nodes, within = neighbourhood(graph, targets, sum(hops) * reach.passes)
    return nodes, [within[sum(hops[layer + 1 :])] for layer in range(len(hops))]
