import math
from functools import partial

import pytest
import scipy.sparse as sp
import torch
from engine import references as plain
from engine.back_ends import each_back_end
from engine.references import assert_close, assert_same_gradients, random_graph

from nodewise import nn, ops
from nodewise.graph import Graph

LAYERS = {
    "gcn": (partial(nn.GCNConv, skip=True), plain.gcn),
    "sage-mean": (nn.SAGEConv, plain.sage),
    "sage-sum": (partial(nn.SAGEConv, aggregator="sum", skip=False), plain.sage),
    "sage-max": (partial(nn.SAGEConv, aggregator="max"), plain.sage),
    "gat": (partial(nn.GATConv, heads=3, edge_inputs=2), plain.gat),
    "gat-normalized": (partial(nn.GATConv, heads=2, normalized=True, skip=True), plain.gat),
    "gat-encoded-edges": (partial(nn.GATConv, destination_term=False, edge_inputs=2, edge_width=4), plain.gat),
    "cs-gnn": (partial(nn.CSGNNConv, attention_width=3, cut=0.3, edge_inputs=2), plain.cs_gnn),
}
each_layer = pytest.mark.parametrize("name", LAYERS)


def make(name, **options):
    layer = LAYERS[name][0](7, 5, **options)
    torch.nn.init.normal_(layer.bias)
    return layer


def features(rows=40):
    return (torch.randn(rows, 7) / 2).requires_grad_()


def check(name, layer, graph, **extras):
    x = features(graph.num_nodes)
    expected = LAYERS[name][1](layer, graph, x.double(), **extras)
    assert_same_gradients(layer(graph, x, **extras), expected, [x, *extras.values(), *layer.parameters()])


@each_layer
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.usefixtures("either_order")
@each_back_end
def test_weights_direction_and_edge_features_follow_the_formulas(name, directed):
    graph = random_graph(directed=directed, weighted=name != "sage-max", edge_columns=2)
    check(name, make(name, directed=directed), graph)


@each_layer
def test_one_layer_follows_each_of_two_graphs_with_equal_edge_counts(name):
    first = random_graph(edge_columns=2)
    second = first.subgraph(torch.randperm(40).numpy())
    layer = make(name)
    for graph in first, second, first:
        check(name, layer, graph)


@each_layer
def test_every_form_of_features_gives_the_same_result(name):
    graph, layer = random_graph(edge_columns=2), make(name)
    x = features().detach().relu()
    mixed = ops.join_columns([ops.as_features(sp.csr_array(x[:, :4].numpy())), x[:, 4:]])
    forms = x.numpy(), sp.csr_array(x.numpy()), x.to_sparse(), plain.strided(x), mixed, ops.Constant(x)
    for form in *forms, ops.norm_activate_dropout(x):
        assert_same_gradients(layer(graph, form), layer(graph, x), list(layer.parameters()))


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "cs-gnn"])
@pytest.mark.usefixtures("either_order")
def test_bfloat16_stays_close(name):
    graph, layer, x = random_graph(edge_columns=2), make(name), features().bfloat16()
    out = layer(graph, x)
    assert out.dtype == torch.bfloat16
    assert_same_gradients(out, LAYERS[name][1](layer, graph, x.double()), list(layer.parameters()), tolerance=0.04)


@each_layer
@pytest.mark.usefixtures("either_order")
@each_back_end
def test_a_graph_without_edges_trains(name):
    graph = Graph.from_edges([], [], 4, edge_features=torch.empty(0, 2).numpy())
    layer, x = make(name, edge_dropout=0.5), features(4)
    out = layer(graph, x)
    out.sum().backward()
    assert out.isfinite().all()
    assert x.grad.isfinite().all()


@each_layer
def test_edge_dropout_acts_only_while_training(name):
    graph, x = random_graph(edge_columns=2), features()
    layer, without = make(name, edge_dropout=0.5), make(name)
    assert not torch.equal(layer(graph, x), layer(graph, x))
    without.load_state_dict(layer.state_dict())
    assert torch.equal(layer.eval()(graph, x), without.eval()(graph, x))


@pytest.mark.parametrize("name", ["gcn", "sage-mean", "sage-sum"])
def test_edge_dropout_keeps_the_mean_of_a_fixed_convolution(name):
    graph, layer, x = random_graph(weighted=True), make(name, edge_dropout=0.3), features().detach()
    assert_close(sum(layer(graph, x) for _ in range(400)) / 400, layer.eval()(graph, x), 0.05)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.usefixtures("either_order")
def test_normalized_gat_with_uniform_attention_is_gcn(directed):
    graph, x = random_graph(directed=directed, weighted=True), features()
    gat, gcn = make("gat-normalized", directed=directed), nn.GCNConv(7, 10, skip=True, directed=directed)
    torch.nn.init.zeros_(gat.attention)
    gcn.load_state_dict(gat.state_dict(), strict=False)
    assert_same_gradients(gat(graph, x), gcn(graph, x), [x, gat.weight], [x, gcn.weight])


@pytest.mark.parametrize("directed", [False, True])
def test_appnp_follows_its_formula_on_strided_input(directed):
    graph, x = random_graph(directed=directed, weighted=True), torch.randn(7, 40).T.requires_grad_()
    matrix, z = plain.looped_and_normalized(plain.adjacency(graph)), x.double()
    for _ in range(4):
        z = 0.8 * (matrix + matrix.T) / 2 @ z + 0.2 * x
    assert_same_gradients(nn.APPNP(4, 0.8)(graph, x), z, [x])


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.usefixtures("either_order")
def test_cs_gnn_with_side_information(directed):
    layer = make("cs-gnn", side_inputs=2, directed=directed)
    check("cs-gnn", layer, random_graph(directed=directed, edge_columns=2), side=torch.randn(40, 2, requires_grad=True))


def revealing_layer(cut):
    """With the identity as its input, this layer's output is its matrix of coefficients."""
    layer = nn.CSGNNConv(40, 40, 8, cut=cut, skip=False, bias=False)
    torch.nn.init.eye_(layer.weight)
    return layer


@pytest.mark.parametrize("cut", [0, 0.001, 0.19, 0.5, 0.713, 1])
def test_cs_gnn_cuts_exactly_the_smallest_coefficients_and_rescales_none(cut):
    graph, layer, uncut = random_graph(), revealing_layer(cut), revealing_layer(0)
    uncut.load_state_dict(layer.state_dict())
    edges = plain.adjacency(graph) > 0
    kept, whole = layer(graph, torch.eye(40))[edges], uncut(graph, torch.eye(40))[edges]
    smallest = whole.argsort()[: math.ceil(graph.num_entries * cut)]
    assert (kept == 0).sum() == len(smallest)
    assert torch.equal(kept, whole.index_fill(0, smallest, 0))


def test_cs_gnn_stores_its_cutoff_so_that_unrelated_nodes_change_nothing():
    graph, x = random_graph(), features(60)
    layer, loaded = (nn.CSGNNConv(7, 5, 3, cut=0.4) for _ in range(2))
    trained = layer(graph, x[:40])
    loaded.load_state_dict(layer.state_dict())
    sources, destinations = torch.cat([torch.stack(plain.ends(graph)), torch.combinations(torch.arange(40, 60)).T], 1)
    larger = Graph.from_edges(sources.numpy(), destinations.numpy(), 60)
    assert_close(loaded.eval()(larger, x)[:40], trained)
    loaded.calibrating = True
    loaded(larger, x)
    assert loaded.cutoffs < layer.cutoffs
