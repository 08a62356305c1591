"""The context-surrounding layer of CS-GNN."""

import torch
from torch import Tensor, nn

from nodewise import ops
from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.nn.layer import GraphLayer, edge_features, glorot


class CSGNNConv(GraphLayer):
    """h′_i = W_l [h_i ‖ Σ_j a_ij h_j] + b (Hou et al. 2020). Apply ELU after it.

    a_ij is the softmax over i's neighbours of ELU(p_i·q_ij) + log w_ij, with p_i = W_p [h_i ‖ t_i] and
    q_ij = p_i − W_q [h_j ‖ f_ij], of `attention_width` dimensions. t is `side`, and f the graph's edge features.
    The share `cut` of the smallest coefficients becomes 0, and the rest are not rescaled.

    The cut-off is measured while training, or while `calibrating`. Otherwise the stored one applies,
    so that a node's output doesn't depend on which other nodes are present.
    """

    cutoffs: Tensor

    def __init__(
        self,
        inputs: int,
        outputs: int,
        attention_width: int,
        *,
        cut: float = 0.0,
        side_inputs: int = 0,
        edge_inputs: int = 0,
        skip: bool = True,
        bias: bool = True,
        directed: bool = False,
        edge_dropout: float = 0.0,
        attention_dropout: float = 0.0,
    ) -> None:
        if not 0 <= cut <= 1:
            raise InputError(f"The cut is a share of the edges, from 0 to 1, not {cut}.")
        super().__init__(inputs, outputs, skip=skip, bias=bias, directed=directed)
        self.cut, self.side_inputs, self.edge_inputs, self.calibrating = cut, side_inputs, edge_inputs, False
        self.edge_dropout, self.attention_dropout = edge_dropout, attention_dropout
        # One W_p and one W_q for each direction, each kept apart from its rows for side information.
        self.context, self.side_context, self.surrounding, self.edge_surrounding = (
            nn.ParameterList(glorot(rows, attention_width) for _ in range(1 + directed) if rows)
            for rows in (inputs, side_inputs, inputs, edge_inputs)
        )
        self.register_buffer("cutoffs", torch.zeros(1 + directed))

    def convolve(self, graph: Graph, x: ops.Features, side: Tensor | None = None) -> Tensor:
        if (0 if side is None else side.shape[1]) != self.side_inputs:
            raise InputError(f"The layer takes {self.side_inputs} columns of side information, as `side=`.")
        count = len(graph.directions)
        first = self.direction_weights if self.projects_first(graph, x) else []
        products, keys, out = self.project_with_skip(graph, x, first, [*self.context, *self.surrounding])
        edges = [
            (direction, self._attend(direction, index, keys[index], keys[count + index], side))
            for index, direction in enumerate(graph.directions)
        ]
        return self.sum_messages(x, products, edges, out)

    def _attend(self, graph: Graph, direction: int, context: Tensor, keys: Tensor, side: Tensor | None) -> Tensor:
        context = context[: graph.num_nodes]
        if side is not None:
            context = context + ops.project(side, [self.side_context[direction]], [graph.num_nodes])[0]
        # p·q = ‖p‖² − p·(W_q h_j), so no edge needs a vector of its own.
        along = ops.edge_dots(graph, context, keys)
        context = context.float()
        if self.edge_inputs:
            destinations = ops.resident(graph, keys.device).rows.destinations
            by_column = (context @ self.edge_surrounding[direction].T).index_select(0, destinations)
            along = along + (by_column * edge_features(graph, self.edge_inputs, keys.device)).sum(1, keepdim=True)
        coefficients = ops.attention_coefficients(
            graph,
            by_destination=context.square().sum(1, keepdim=True),
            by_edge=-along,
            slope=None,
            edge_dropout=self.edge_dropout if self.training else 0,
        )
        if self.cut:
            if self.training or self.calibrating:
                self.cutoffs[direction] = ops.cutoff(coefficients, self.cut, self.training and self.edge_dropout > 0)
            coefficients = coefficients * (coefficients >= self.cutoffs[direction])
        rate = self.attention_dropout if self.training else 0
        return ops.to_dense(ops.dropout(coefficients.T, rate)).T
