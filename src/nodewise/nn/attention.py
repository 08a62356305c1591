"""Graph attention."""

import math

import torch
from torch import Tensor, nn

from nodewise import ops
from nodewise.graph import Graph
from nodewise.nn.layer import GraphLayer, edge_features


class GATConv(GraphLayer):
    """x′_i = Σ_j α_ij z_j + W₁ x_i + b, with z = W₀ x (Veličković et al. 2018). Heads are concatenated.

    α_ij is the softmax over i's sources and i itself of LeakyReLU(a_src·z_j + a_dst·z_i + a_edge·f_ij) + log w_ij.
    f_ij is the graph's `edge_inputs` edge features or, with an `edge_width`, a ReLU layer of that width on them.
    If `normalized`, z_j is divided by √d_j and the sum multiplied by √d_i (Bag of Tricks, Wang et al. 2021),
    so that uniform attention gives `GCNConv`.
    """

    def __init__(
        self,
        inputs: int,
        width: int,
        heads: int = 1,
        *,
        destination_term: bool = True,
        normalized: bool = False,
        skip: bool = False,
        bias: bool = True,
        directed: bool = False,
        edge_inputs: int = 0,
        edge_width: int = 0,
        edge_dropout: float = 0.0,
        attention_dropout: float = 0.0,
    ) -> None:
        super().__init__(inputs, width * heads, skip=skip, bias=bias, directed=directed)
        self.heads, self.normalized = heads, normalized
        self.edge_dropout, self.attention_dropout = edge_dropout, attention_dropout
        for weight in (self.weight, self.reverse_weight, self.skip):
            if weight is not None:
                nn.init.xavier_normal_(weight, gain=math.sqrt(2))
        # The shape is (directions, source and destination, heads, width), at Xavier's deviation for the last two.
        shape = 1 + directed, 1 + destination_term, heads, width
        self.attention = nn.Parameter(torch.randn(shape) * 2 / math.sqrt((heads + 1) * width))
        self.edge_inputs = edge_inputs
        self.edge_scorers = nn.ModuleList(
            _edge_scorer(edge_inputs, edge_width, heads) for _ in range(1 + directed) if edge_inputs
        )

    def matrix(self, direction: Graph) -> Graph:
        return direction.with_self_loops

    def convolve(self, graph: Graph, x: ops.Features) -> Tensor:
        weights = self.direction_weights
        # a·(W₀x) = (W₀ᵀa)·x, so the scores are a few more columns of the one product, and need no z.
        scorers = [
            (weight.unflatten(1, (1, self.heads, -1)) * vectors).sum(-1).flatten(1)
            for weight, vectors in zip(weights, self.attention, strict=True)
        ]
        first = weights if self.projects_first(graph, x, self.heads) else []
        products, scores, out = self.project_with_skip(graph, x, first, scorers)
        looped = map(self.matrix, graph.directions)
        edges = [(each, self._attend(each, index, scores[index])) for index, each in enumerate(looped)]
        return self.sum_messages(x, products, edges, out, self.heads)

    def _attend(self, graph: Graph, direction: int, scores: Tensor) -> Tensor:
        by_source, *by_destination = scores.float().split(self.heads, 1)
        if self.normalized:
            by_source = by_source * ops.resident(graph, scores.device).source_scales
        features = edge_features(graph, self.edge_inputs, scores.device) if self.edge_inputs else None
        return ops.attention_coefficients(
            graph,
            by_source=by_source,
            by_destination=by_destination[0][: graph.num_nodes] if by_destination else None,
            by_edge=None if features is None else self.edge_scorers[direction](features),
            normalized=self.normalized,
            edge_dropout=self.edge_dropout if self.training else 0,
            dropout=self.attention_dropout if self.training else 0,
        )


def _edge_scorer(inputs: int, width: int, heads: int) -> nn.Module:
    encoder = [nn.Linear(inputs, width), nn.ReLU(inplace=True)] if width else []
    return nn.Sequential(*encoder, nn.Linear(width or inputs, heads, bias=False))
