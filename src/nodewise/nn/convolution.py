"""Layers whose edge coefficients are fixed by the graph."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from nodewise import ops
from nodewise.errors import InputError
from nodewise.graph import Graph, Normalization
from nodewise.nn.blockwise import Blockwise
from nodewise.nn.layer import GraphLayer, glorot


class Linear(nn.Module):
    """x′ = x·W + b for the graph's destinations. It reads no edges, and is the layer of an MLP."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True) -> None:
        super().__init__()
        self.weight = glorot(inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, graph: Graph | None, x: Any) -> Tensor:
        x = ops.as_features(x, device=self.weight.device)
        (out,) = ops.project(x, [self.weight], None if graph is None else [graph.num_nodes])
        return out if self.bias is None else out.add_(self.bias)


def _surviving(matrix: Graph, rate: float, device: torch.device) -> Tensor | None:
    """The weights after edge dropout, scaled to keep their mean; None if no edge is dropped."""
    return ops.to_dense(ops.dropout(ops.resident(matrix, device).weights.T, rate)).T if rate else None


class _FixedConv(GraphLayer):
    edge_dropout: float

    def surviving(self, matrix: Graph) -> Tensor | None:
        return _surviving(matrix, self.edge_dropout if self.training else 0, self.weight.device)

    def convolve(self, graph: Graph, x: ops.Features) -> Tensor:
        first = self.direction_weights if self.projects_first(graph, x) else []
        products, _, out = self.project_with_skip(graph, x, first)
        edges = [(matrix, self.surviving(matrix)) for matrix in map(self.matrix, graph.directions)]
        return self.sum_messages(x, products, edges, out)


class GCNConv(_FixedConv):
    """X′ = S̃ X W₀ + X W₁ + b, with S̃ = D̃^-½ (A + I) D̃^-½ (Kipf and Welling 2017).

    The linear skip W₁ is from Bag of Tricks (Wang et al. 2021).
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        skip: bool = False,
        bias: bool = True,
        directed: bool = False,
        edge_dropout: float = 0.0,
    ) -> None:
        super().__init__(inputs, outputs, skip=skip, bias=bias, directed=directed)
        self.edge_dropout = edge_dropout

    def matrix(self, direction: Graph) -> Graph:
        return direction.with_self_loops.normalized("symmetric")


class SAGEConv(_FixedConv):
    """x′_i = W₀ · (mean, sum or maximum of x_j over the neighbours j) + W₁ x_i + b (Hamilton et al. 2017)."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        aggregator: Literal["mean", "sum", "max"] = "mean",
        skip: bool = True,
        bias: bool = True,
        directed: bool = False,
        edge_dropout: float = 0.0,
    ) -> None:
        if aggregator not in ("mean", "sum", "max"):
            raise InputError(f"The aggregator must be mean, sum or max, not {aggregator!r}.")
        super().__init__(inputs, outputs, skip=skip, bias=bias, directed=directed)
        self.aggregator, self.edge_dropout = aggregator, edge_dropout

    def matrix(self, direction: Graph) -> Graph:
        return direction.normalized("row") if self.aggregator == "mean" else direction

    def convolve(self, graph: Graph, x: ops.Features) -> Tensor:
        if self.aggregator != "max":
            return super().convolve(graph, x)
        *_, out = self.project_with_skip(graph, x, [])
        for direction, weight in zip(graph.directions, self.direction_weights, strict=True):
            pooled = ops.aggregate_max(direction, ops.to_dense(x), self.surviving(direction))
            out = ops.project_heads(pooled, weight, into=out)
        return out


class APPNP(nn.Module):
    """Z ← α S̃ Z + (1 − α) H from Z = H, for `steps` steps (Gasteiger et al. 2019). It has no parameters.

    On a directed graph, S̃ is the mean of the two directions' matrices.
    """

    def __init__(
        self, steps: int = 10, alpha: float = 0.9, normalization: Normalization = "symmetric", edge_dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.steps, self.alpha, self.normalization, self.edge_dropout = steps, alpha, normalization, edge_dropout

    def matrix(self, direction: Graph) -> Graph:
        return direction.with_self_loops.normalized(self.normalization)

    def forward(self, graph: Graph | Sequence[Graph | Blockwise], x: Tensor) -> Tensor:
        """Give one graph, or one block for each step."""
        z = x = x.contiguous()
        for block in [graph] * self.steps if isinstance(graph, Graph) else graph:
            z = block.over_edges(self._step, z, x) if isinstance(block, Blockwise) else self._step(block, z, x)
        return z

    def _step(self, block: Graph, z: Any, start: Tensor) -> Tensor:
        share = self.alpha / len(block.directions)
        total = start[: block.num_nodes] * ((1 - self.alpha) / share if share else 0)
        for direction in block.directions:
            matrix, rate = self.matrix(direction), self.edge_dropout if self.training else 0
            total = ops.aggregate(matrix, z, _surviving(matrix, rate, z.device), into=total)
        return total * share if share else start[: block.num_nodes]
