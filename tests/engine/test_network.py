import numpy as np
import pytest
import torch
from engine import references as plain
from engine.references import assert_same_gradients

from nodewise.nn import Network, Shape
from nodewise.recipes import Recipe
from nodewise.sampling import LadiesSampler, NeighborSampler, rings

TARGETS = np.array([17, 3, 199, 120, 64])


def check_blocks(model, nodes, blocks):
    network, graph, x, side = model
    x.requires_grad_()
    part = network(blocks, x[nodes], None if side is None else side[nodes])
    assert_same_gradients(part, network(graph, x, side)[TARGETS], [x, *network.parameters()])


def test_exact_blocks_give_the_whole_graphs_rows(model):
    network, graph, *_ = model
    found = rings(graph, TARGETS, sum(network.hops))
    nodes, sizes = np.concatenate(found), list(np.cumsum([len(ring) for ring in found]))
    part, blocks = graph.subgraph(nodes), []
    for hop in network.hops:
        sources = sizes.pop() if hop else sizes[-1]
        blocks.append(part.block(sizes[-1], sources if hop else len(nodes)))
    assert len(nodes) < graph.num_nodes
    check_blocks(model, nodes, blocks)


@pytest.mark.parametrize("sampler", [NeighborSampler, LadiesSampler])
def test_sampling_every_neighbour_gives_the_full_batch_output_and_gradient(model, sampler):
    network, graph, *_ = model
    nodes, sampled = sampler(graph, 1000).sample(TARGETS, sum(network.hops))
    blocks, rows = [], len(nodes)
    for hop in network.hops:
        blocks.append(sampled.pop(0) if hop else graph.subgraph(nodes[:rows]))
        rows = blocks[-1].num_nodes
    check_blocks(model, nodes, blocks)


@pytest.mark.parametrize("norm", ["none", "batch", "layer"])
@pytest.mark.parametrize(("nodes", "width"), [(40, 9), (1100, 128)], ids=["small", "fused"])
def test_the_skeleton_adds_residuals_before_the_norm(norm, nodes, width):
    graph, x = plain.random_graph(nodes, 4 * nodes), torch.randn(nodes, 5)
    model = {"kind": "gcn", "layers": 4, "width": width, "skip": True, "residual": True, "norm": norm}
    network = Network(Recipe.from_dict({"model": model}), Shape(5, 3))
    assert all((layer.bias is None) == (norm != "none") for layer in network.layers[:-1])
    margin = 0
    while margin < 2e-6:  # Rounding can move a value across ReLU's kink, where the gradient jumps.
        h, previous, margin = x.normal_().double(), 0, 1
        for layer, step in zip(network.layers, network.transitions, strict=False):
            previous = plain.gcn(layer, graph, h) + previous
            how = (None, 1, 0) if norm == "none" else (norm, step.scale, step.shift)
            before = plain.norm_activate(previous, *how, "none")
            h, margin = before.relu(), min(margin, before.abs().min())
    assert_same_gradients(network(graph, x), plain.gcn(network.layers[-1], graph, h), list(network.parameters()))


def test_nan_in_a_feature_reaches_the_logits(model):
    network, graph, x, side = model
    hub = np.diff(graph.indptr).argmax()
    x[graph.indices[graph.indptr[hub + 1] - 1]] = torch.nan
    logits = network(graph, x, side)
    assert logits.isnan().any()
    assert logits[-2:].isfinite().all()
