"""Kernels check nothing, so whatever would send one out of bounds must be refused first."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch import ones

from nodewise import nn, ops
from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.sampling import NeighborSampler

WIDE = Graph([0, 2, 5], [0, 1, 1, 2, 3], num_sources=4)
TALL = Graph([0, 1, 2, 3], [0, 1, 1], num_sources=2)
PATH = Graph.from_edges([0, 1], [1, 2], 3)
WEIGHTED = Graph.from_edges([0, 1], [1, 2], 3, [2, 3])
X = ones(4, 6)


def products(weight, rows=4, activation="relu"):
    return ops.norm_activate_dropout(X, activation=activation).products([weight], [rows], skip_zeros=True)


def onto_itself(x):
    return ops.aggregate(PATH, x, into=x)


CALLS = {
    "too few sources": lambda: ops.aggregate(WIDE, ones(2, 6)),
    "a vector": lambda: ops.aggregate(WIDE, ones(4)),
    "float64": lambda: ops.aggregate(WIDE, X.double()),
    "float16": lambda: ops.aggregate(WIDE, X.half()),
    "integers": lambda: ops.aggregate(WIDE, X.int()),
    "another device": lambda: ops.aggregate(WIDE, X.to("meta")),
    "a sparse tensor": lambda: ops.aggregate(WIDE, X.to_sparse()),
    "too few coefficients": lambda: ops.aggregate(WIDE, X, ones(4, 1)),
    "uneven heads": lambda: ops.aggregate(WIDE, X, ones(5, 4)),
    "no heads": lambda: ops.aggregate(WIDE, X, ones(5, 0), shared=True),
    "a short target": lambda: ops.aggregate(WIDE, X, into=ones(1, 6)),
    "a target for one shared head": lambda: ops.aggregate(WIDE, X, ones(5, 2), into=ones(2, 6), shared=True),
    "a strided target": lambda: ops.aggregate(WIDE, X, into=ones(6, 2).T),
    "a target of another type": lambda: ops.aggregate(WIDE, X, into=ones(2, 6).bfloat16()),
    "x as its own target": lambda: onto_itself(ones(3, 2)),
    "dots of unequal widths": lambda: ops.edge_dots(WIDE, ones(2, 5), X),
    "dots with swapped ends": lambda: ops.edge_dots(WIDE, X, ones(2, 6)),
    "dots with uneven heads": lambda: ops.edge_dots(WIDE, ones(2, 6), X, 4),
    "a maximum with weights": lambda: ops.aggregate_max(WEIGHTED, ones(3, 2)),
    "a maximum with a short mask": lambda: ops.aggregate_max(WIDE, X, ones(4, 1)),
    "no scores": lambda: ops.attention_coefficients(WIDE),
    "too few scores": lambda: ops.attention_coefficients(WIDE, by_source=ones(2, 1)),
    "scores of unequal heads": lambda: ops.attention_coefficients(WIDE, by_source=ones(4, 2), by_edge=ones(5, 1)),
    "certain edge dropout": lambda: ops.attention_coefficients(WIDE, by_source=X, edge_dropout=1),
    "a negative rate": lambda: ops.dropout(X, -0.1),
    "a NaN rate": lambda: ops.dropout(X, torch.nan),
    "a short scale": lambda: ops.norm_activate_dropout(X, scale=ones(5)),
    "a short array as the shift": lambda: ops.norm_activate_dropout(X, shift=np.ones(5, np.float32)),
    "a float64 shift": lambda: ops.norm_activate_dropout(X, shift=ones(6).double()),
    "short statistics": lambda: ops.norm_activate_dropout(X, ops.BatchStatistics(ones(5), ones(6), False)),
    "an unknown norm": lambda: ops.norm_activate_dropout(X, "batch"),
    "an unknown activation": lambda: ops.norm_activate_dropout(X, activation="tanh"),
    "a short weight": lambda: ops.project(X, [ones(5, 2)]),
    "a float64 weight": lambda: ops.project(X, [ones(6, 2).double()]),
    "too many rows": lambda: ops.project(X, [ones(6, 2)], [5]),
    "negative rows": lambda: ops.project(X, [ones(6, 2)], [-1]),
    "a tall fused weight": lambda: products(ones(200, 2)),
    "a float64 fused weight": lambda: products(ones(6, 2).double()),
    "too many fused rows": lambda: products(ones(6, 2), 5),
    "skipping zeros without a ReLU": lambda: products(ones(6, 2), activation="elu"),
    "heads of the wrong width": lambda: ops.project_heads(X, ones(4, 2), 2),
    "a weight of uneven heads": lambda: ops.project_heads(X, ones(3, 5), 2),
    "columns of unequal lengths": lambda: ops.join_columns([X, ops.as_features(sp.eye_array(5))]),
    "a layer of another width": lambda: nn.GCNConv(5, 2)(WIDE, X),
    "a layer of another direction": lambda: nn.GCNConv(2, 2, directed=True)(PATH, ones(3, 2)),
    "self-loops without a source": lambda: nn.GATConv(2, 2, destination_term=False)(TALL, ones(2, 2)),
    "missing edge features": lambda: nn.GATConv(2, 2, edge_inputs=1)(PATH, ones(3, 2)),
    "missing side information": lambda: nn.CSGNNConv(2, 2, 2, side_inputs=1)(PATH, ones(3, 2)),
    "a cut above 1": lambda: nn.CSGNNConv(2, 2, 2, cut=1.5),
    "an unknown aggregator": lambda: nn.SAGEConv(2, 2, aggregator="median"),
    "an indptr that starts late": lambda: Graph([1, 2], [0, 0]),
    "an indptr that ends late": lambda: Graph([0, 3], [0, 0]),
    "an indptr that decreases": lambda: Graph([0, 3, 2], [0, 0]),
    "a source outside the graph": lambda: Graph([0, 1], [1]),
    "a source that wraps in 32 bits": lambda: Graph([0, 1], [2**32]),
    "a negative node": lambda: Graph.from_edges([-1], [0], 2),
    "a fractional node": lambda: Graph.from_edges([0.5], [0], 2),
    "unequal ends": lambda: Graph.from_edges([0, 1], [0], 2),
    "too few weights": lambda: Graph([0, 2], [0, 0], [1]),
    "too few edge features": lambda: Graph([0, 2], [0, 0], edge_features=[[1]]),
    "a NaN edge feature": lambda: Graph.from_edges([0], [1], 2, edge_features=[[np.nan]]),
    "the reverse of a rectangle": lambda: WIDE.reverse,
    "a subgraph outside the graph": lambda: PATH.subgraph(np.array([3])),
    "a block without its neighbours": lambda: PATH.block(2, 2),
    "a block of too many rows": lambda: PATH.block(4, 3),
    "a block of too many sources": lambda: PATH.block(2, 4),
    "a block of negative size": lambda: PATH.block(-1, 3),
    "a sample with a long indptr": lambda: PATH.sample(*map(np.array, ([0, 1], [0, 9], [1], [0], [1.0]))),
    "a sample with too few factors": lambda: PATH.sample(*map(np.array, ([1, 0], [0, 2], [0, 1], [1, 2], [1.0]))),
    "sampling a rectangle": lambda: NeighborSampler(WIDE),
    "a fan-out of 0": lambda: NeighborSampler(PATH, 0),
    "a target outside the graph": lambda: NeighborSampler(PATH).sample([3], 1),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_refused(call):
    with pytest.raises(InputError):
        call()


@pytest.mark.parametrize("weight", [-1, np.inf, np.nan, 1e300])
def test_a_bad_weight_is_named_by_its_edge(weight):
    with pytest.raises(InputError, match="Edge 1 "):
        Graph.from_edges([0, 1], [1, 2], 3, [1, weight])
