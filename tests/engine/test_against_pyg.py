"""The standard layers against PyTorch Geometric's, with copied weights."""

import pytest
import torch
from engine import references as plain
from engine.references import assert_same_gradients, random_graph
from torch_geometric import nn as peer

from nodewise import nn


def check(ours, theirs, graph, pairs, *edge_values):
    """`pairs` holds each parameter of ours, theirs, and how ours is rearranged to give theirs."""
    for own, _, _ in pairs:
        torch.nn.init.normal_(own, std=0.4)
    x = torch.randn(graph.num_nodes, 7, requires_grad=True)
    copied = {name: arrange(own) for own, name, arrange in pairs}
    arguments = x, torch.stack(plain.ends(graph)), *edge_values
    expected = torch.func.functional_call(theirs, copied, arguments, strict=True)
    assert_same_gradients(ours(graph, x), expected, [x, *ours.parameters()])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.usefixtures("either_order")
def test_gcn(weighted):
    graph, ours = random_graph(weighted=weighted), nn.GCNConv(7, 9)
    pairs = [(ours.weight, "lin.weight", torch.t), (ours.bias, "bias", torch.clone)]
    check(ours, peer.GCNConv(7, 9), graph, pairs, plain.edge_weights(graph).float())


@pytest.mark.parametrize("aggregator", ["mean", "sum", "max"])
@pytest.mark.usefixtures("either_order")
def test_sage(aggregator):
    ours = nn.SAGEConv(7, 9, aggregator=aggregator)
    pairs = [
        (ours.weight, "lin_l.weight", torch.t),
        (ours.bias, "lin_l.bias", torch.clone),
        (ours.skip, "lin_r.weight", torch.t),
    ]
    check(ours, peer.SAGEConv(7, 9, aggregator), random_graph(), pairs)


@pytest.mark.parametrize("heads", [1, 3])
@pytest.mark.usefixtures("either_order")
def test_gat(heads):
    ours = nn.GATConv(7, 9, heads, skip=True)
    pairs = [
        (ours.weight, "lin.weight", torch.t),
        (ours.skip, "res.weight", torch.t),
        (ours.bias, "bias", torch.clone),
        (ours.attention, "att_src", lambda vectors: vectors[:, 0]),
        (ours.attention, "att_dst", lambda vectors: vectors[:, 1]),
    ]
    check(ours, peer.GATConv(7, 9, heads, residual=True), random_graph(), pairs)


@pytest.mark.parametrize("weighted", [False, True])
def test_appnp(weighted):
    graph = random_graph(weighted=weighted)
    check(nn.APPNP(5, alpha=0.8), peer.APPNP(5, alpha=0.2), graph, [], plain.edge_weights(graph).float())
