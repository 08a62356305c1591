"""The methods in plain float64 PyTorch, the graphs that they are checked on, and the comparison itself."""

import math
from functools import cache

import numpy as np
import torch
from torch.nn import functional

from nodewise.graph import Graph

# A GPU compiles each width anew.
WIDTHS = [1, 9, 64, 250] if torch.cuda.is_available() else [1, 7, 8, 9, 33, 41, 64, 65, 250]
DTYPES = [torch.float32, torch.bfloat16]
TOLERANCES = {torch.float32: 3e-5, torch.bfloat16: 2e-2}


def random_graph(nodes=40, edges=160, *, directed=False, weighted=False, edge_columns=0, seed=0):
    """The last two nodes are isolated."""
    generator = np.random.default_rng(seed)
    sources, targets = generator.integers(nodes - 2, size=(2, edges))
    weights = generator.uniform(0.2, 3, edges) if weighted else None
    features = generator.normal(size=(edges, edge_columns))
    return Graph.from_edges(sources, targets, nodes, weights, directed=directed, edge_features=features)


def _with_degrees(degrees, num_sources, weighted=False):
    generator = np.random.default_rng(0)
    indices = np.concatenate([generator.choice(num_sources, degree, replace=False) for degree in degrees])
    weights = generator.uniform(0.2, 3, len(indices)) if weighted else None
    return Graph(np.cumsum([0, *degrees]), indices, weights, num_sources=num_sources, directed=True)


GRAPHS = {
    "directed": random_graph(directed=True),
    "weighted": random_graph(directed=True, weighted=True),
    "wide": _with_degrees([0, 3, 0, 0, 17, 1, 30, 0], 30),
    "tall": _with_degrees([2, 0, 5, 1] * 40, 5, weighted=True),
    "hub": _with_degrees([1, 300, 0, *[2] * 297], 300),
    "edgeless": Graph.from_edges([], [], 5),
}


@cache
def large_graph():
    """Every kernel splits this one into several ranges."""
    return random_graph(3000, 40_000, directed=True)


def ends(graph):
    """The source and the destination of each entry."""
    destinations = torch.repeat_interleave(torch.tensor(graph.indptr).diff())
    return torch.tensor(graph.indices).long(), destinations


def edge_weights(graph):
    return torch.ones(graph.num_entries).double() if graph.weights is None else torch.tensor(graph.weights).double()


def by_pair(graph, values):
    """The values of the entries, indexed by destination and source."""
    sources, destinations = ends(graph)
    table = torch.zeros(graph.num_nodes, graph.num_sources, *values.shape[1:], dtype=torch.float64)
    return table.index_put((destinations, sources), values.double(), accumulate=True)


def adjacency(graph):
    return by_pair(graph, edge_weights(graph))


def strided(x):
    """The same values, contiguous along neither axis."""
    return torch.stack([x, x + 1], 2).transpose(0, 1).contiguous().transpose(0, 1)[:, :, 0]


def assert_close(actual, expected, tolerance=TOLERANCES[torch.float32]):
    """The tolerance is relative to the largest value, as that is what rounding in a sum follows."""
    scale = max(1.0, expected.detach().abs().max().item()) if expected.numel() else 1.0
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=tolerance * scale)


def assert_same_gradients(actual, expected, inputs, expected_inputs=None, tolerance=TOLERANCES[torch.float32]):
    """Compare two outputs, and their gradients along one random direction."""
    assert_close(actual, expected, tolerance)
    direction = torch.randn(actual.shape).to(actual.dtype)
    found = torch.autograd.grad(actual, inputs, direction, materialize_grads=True)
    wanted = torch.autograd.grad(expected, expected_inputs or inputs, direction.to(expected), materialize_grads=True)
    for one, other in zip(found, wanted, strict=True):
        assert_close(one, other, tolerance)


def assert_matches(operation, reference, *inputs):
    """The reference gets the same inputs in float64."""
    ours = [each.detach().requires_grad_() for each in inputs]
    theirs = [each.detach().double().requires_grad_() for each in inputs]
    tolerance = max(TOLERANCES[each.dtype] for each in inputs)
    assert_same_gradients(operation(*ours), reference(*theirs), ours, theirs, tolerance)


def aggregate(graph, x, coefficients=None, shared=False):
    coefficients = edge_weights(graph)[:, None] if coefficients is None else coefficients
    heads = coefficients.shape[1]
    parts = [x] * heads if shared else x.chunk(heads, 1)
    return torch.cat([by_pair(graph, coefficients[:, head]) @ parts[head] for head in range(heads)], 1)


def maximum(graph, x, present=None):
    sources, destinations = ends(graph)
    if present is not None:
        sources, destinations = sources[present], destinations[present]
    places = destinations[:, None].expand(-1, x.shape[1])
    return x.new_zeros(graph.num_nodes, x.shape[1]).scatter_reduce(0, places, x[sources], "amax", include_self=False)


def edge_dots(graph, by_destination, by_source, heads=1):
    sources, destinations = ends(graph)
    return (by_destination[destinations] * by_source[sources]).unflatten(1, (heads, -1)).sum(2)


def attention(graph, by_source=None, by_destination=None, by_edge=None, slope=0.2, normalized=False, present=None):
    sources, destinations = ends(graph)
    terms = (by_source, sources), (by_destination, destinations), (by_edge, slice(None))
    raw = sum(term[rows] for term, rows in terms if term is not None)
    weights = edge_weights(graph)
    scores = functional.elu(raw) if slope is None else functional.leaky_relu(raw, slope)
    powers = scores.exp() * (weights if present is None else weights * present)[:, None]
    totals = powers.new_zeros(graph.num_nodes, powers.shape[1]).index_add(0, destinations, powers)
    shares = powers / totals.where(totals > 0, 1)[destinations]
    if not normalized:
        return shares
    matrix = adjacency(graph)
    return shares * (matrix.sum(1)[destinations] / matrix.sum(0)[sources]).sqrt()[:, None]


def norm_activate(x, norm, scale, shift, activation):
    """`norm` is "batch", "layer", None, or a stored mean and variance."""
    if norm == "layer":
        x = functional.layer_norm(x, x.shape[1:])
    elif norm is not None:
        mean, variance = (x.mean(0), x.var(0, correction=0)) if norm == "batch" else norm
        x = (x - mean) / (variance + 1e-5).sqrt()
    return {"relu": functional.relu, "elu": functional.elu, "none": lambda y: y}[activation](x * scale + shift)


def _directions(layer, graph):
    """Each direction's matrix, edge features by pair, and W₀."""
    matrix = adjacency(graph)
    features = None if graph.edge_features is None else by_pair(graph, torch.tensor(graph.edge_features))
    yield matrix, features, layer.weight.double()
    if graph.directed:
        yield matrix.T, None if features is None else features.transpose(0, 1), layer.reverse_weight.double()


def _skip_and_bias(layer, x):
    return (0 if layer.skip is None else x @ layer.skip.double()) + (0 if layer.bias is None else layer.bias)


def looped_and_normalized(matrix):
    looped = matrix + torch.eye(len(matrix))
    return looped / (looped.sum(1, keepdim=True) * looped.sum(0)).sqrt()


def gcn(layer, graph, x):
    sums = (looped_and_normalized(matrix) @ x @ weight for matrix, _, weight in _directions(layer, graph))
    return sum(sums) + _skip_and_bias(layer, x)


def sage(layer, graph, x):
    out = _skip_and_bias(layer, x)
    for matrix, _, weight in _directions(layer, graph):
        if layer.aggregator == "max":
            pooled = torch.stack([x[row > 0].amax(0) if row.any() else x[0] * 0 for row in matrix])
        else:
            pooled = (functional.normalize(matrix, 1) if layer.aggregator == "mean" else matrix) @ x
        out = out + pooled @ weight
    return out


def gat(layer, graph, x):
    out = _skip_and_bias(layer, x)
    for index, (matrix, features, weight) in enumerate(_directions(layer, graph)):
        looped = (matrix + torch.eye(len(matrix)))[:, :, None]
        z = (x @ weight).unflatten(1, (layer.heads, -1))
        sent = z / looped.sum(0).sqrt()[:, None] if layer.normalized else z
        for_source, *for_destination = layer.attention[index]
        raw = (sent * for_source).sum(2)[None] + sum((z * each).sum(2)[:, None] for each in for_destination)
        if layer.edge_inputs:
            raw = raw + layer.edge_scorers[index](features.float())
        shares = (functional.leaky_relu(raw, 0.2) + looped.log()).softmax(1)
        received = torch.einsum("ijh,jhw->ihw", shares, sent).flatten(1)
        out = out + (received * looped.sum(1).sqrt() if layer.normalized else received)
    return out


def cs_gnn(layer, graph, x, side=None):
    """One edge at a time, as the paper writes it."""
    out = _skip_and_bias(layer, x)
    for index, (matrix, features, weight) in enumerate(_directions(layer, graph)):
        w_p = torch.cat([each[index] for each in (layer.context, layer.side_context) if each]).double()
        w_q = torch.cat([each[index] for each in (layer.surrounding, layer.edge_surrounding) if each]).double()
        shares = []
        for i, row in enumerate(matrix):
            p = (x[i] if side is None else torch.cat([x[i], side[i]])) @ w_p
            scores = [
                functional.elu(p @ (p - (torch.cat([x[j], features[i, j]]) if layer.edge_inputs else x[j]) @ w_q))
                for j in row.nonzero()[:, 0]
            ]
            if scores:
                shares.append((torch.stack(scores) + row[row > 0].log()).softmax(0))
        shares = torch.cat(shares)
        shares = shares.index_fill(0, shares.argsort()[: math.ceil(len(shares) * layer.cut)], 0)
        out = out + torch.zeros(matrix.shape).double().masked_scatter(matrix > 0, shares) @ x @ weight
    return out
