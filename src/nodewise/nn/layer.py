"""What the graph layers share: weights for each direction, a skip, a bias, and the order of their two steps."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nodewise import ops
from nodewise.errors import InputError
from nodewise.graph import Graph

_GATHER_COST = 12  # Reading one number from a neighbour takes as long as this many multiply-adds of a product.


class GraphLayer(nn.Module):
    """x′ = Σ over directions of (aggregate of x)·W₀ + x·W₁ + b. Weights have the shape (inputs, outputs)."""

    def __init__(self, inputs: int, outputs: int, *, skip: bool, bias: bool, directed: bool) -> None:
        super().__init__()
        self.inputs, self.outputs, self.directed = inputs, outputs, directed
        self.weight = glorot(inputs, outputs)
        self.reverse_weight = glorot(inputs, outputs) if directed else None
        self.skip = glorot(inputs, outputs) if skip else None
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def extra_repr(self) -> str:
        return f"{self.inputs}, {self.outputs}"

    def forward(self, graph: Graph, x: Any, **extras: Any) -> Tensor:
        """From x of shape (sources, inputs), dense or sparse, compute the (destinations, outputs) result."""
        x = ops.as_features(x, device=self.weight.device)
        if tuple(x.shape) != (graph.num_sources, self.inputs):
            raise InputError(f"x must have the shape ({graph.num_sources}, {self.inputs}), not {tuple(x.shape)}.")
        if graph.directed != self.directed:
            raise InputError(f"This graph needs a layer made with directed={graph.directed}.")
        out = self.convolve(graph, x, **extras)
        return out if self.bias is None else out.add_(self.bias)

    def convolve(self, graph: Graph, x: ops.Features) -> Tensor:
        raise NotImplementedError

    def matrix(self, direction: Graph) -> Graph:
        """The graph that the layer aggregates over, with any fixed coefficients as its weights."""
        return direction

    @property
    def direction_weights(self) -> list[Tensor]:
        return [self.weight] if self.reverse_weight is None else [self.weight, self.reverse_weight]

    def project_with_skip(
        self, graph: Graph, x: ops.Features, messages: Sequence[Tensor], others: Sequence[Tensor] = ()
    ) -> tuple[list[Tensor], list[Tensor], Any]:
        """The sources' products with the weights for `sum_messages` and with the others, and the skip's or None."""
        weights, rows = [*messages, *others], [x.shape[0]] * (len(messages) + len(others))
        if self.skip is not None:
            weights, rows = [*weights, self.skip], [*rows, graph.num_nodes]
        products = ops.project(x, weights, rows, private=bool(messages)) if weights else []
        skipped = None if self.skip is None else products.pop()
        return products[: len(messages)], products[len(messages) :], skipped

    def sum_messages(
        self, x: ops.Features, products: Sequence[Tensor], edges: Sequence[Any], out: Any, heads: int = 1
    ) -> Tensor:
        """Add each direction's aggregate to `out`, given its (graph, coefficients) and x·W₀ if that came first."""
        for index, (direction, coefficients) in enumerate(edges):
            if products:
                out = ops.aggregate(direction, products[index], coefficients, into=out)
                continue
            if isinstance(x, ops.Constant) and coefficients is None:
                gathered = x.aggregated(direction)
            else:
                gathered = ops.aggregate(direction, ops.to_dense(x), coefficients, shared=True)
            out = ops.project_heads(gathered, self.direction_weights[index], heads, into=out)
        return out

    def projects_first(self, graph: Graph, x: ops.Features, heads: int = 1) -> bool:
        """Whether aggregating x·W₀ costs less than multiplying the aggregate of x."""
        if isinstance(x, ops.SparseRows | ops.Columns):
            return True
        entries = (graph.num_entries + graph.num_nodes) * _GATHER_COST
        projecting = graph.num_sources * self.inputs * ops.projection_cost(x, [self.outputs]) + entries * self.outputs
        multiplying = graph.num_nodes * self.inputs * (self.outputs + _GATHER_COST * 2 * heads)
        storing = graph.num_sources * self.inputs * _GATHER_COST * 2 * isinstance(x, ops.Activated)
        return projecting < multiplying + storing + entries * self.inputs * heads


def glorot(inputs: int, outputs: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))


def edge_features(graph: Graph, columns: int, device: torch.device) -> Any:
    """The graph's edge features, for a layer that takes this many columns of them."""
    found = 0 if graph.edge_features is None else graph.edge_features.shape[1]
    if found != columns:
        raise InputError(f"The layer takes {columns} edge features, and the graph has {found}.")
    return ops.resident(graph, device).edge_features
