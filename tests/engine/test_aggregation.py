from functools import partial

import pytest
import torch
from engine import references as plain
from engine.back_ends import each_back_end
from engine.references import DTYPES, GRAPHS, WIDTHS, assert_matches

from nodewise import ops
from nodewise.graph import Graph

pytestmark = each_back_end
each_graph = pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def distinct_in_columns(rows, width, dtype):
    """Values without ties, even in bfloat16, and without 0, which the reference would tie with."""
    steps = 1 + torch.arange(64) / 64
    values = torch.cat([sign * steps * 2**power for sign in (-1, 1) for power in range(3)])
    return values[torch.rand(len(values), width).argsort(0)[:rows]].to(dtype)


@each_graph
@each_dtype
def test_aggregate_uses_the_graphs_weights(graph, dtype):
    for width in WIDTHS:
        x = torch.randn(graph.num_sources, width).to(dtype)
        assert ops.aggregate(graph, x).dtype == dtype
        assert_matches(partial(ops.aggregate, graph), partial(plain.aggregate, graph), x)


@each_graph
@each_dtype
@pytest.mark.parametrize("shared", [False, True])
def test_aggregate_with_a_coefficient_for_each_head(graph, dtype, shared):
    for width in WIDTHS:
        x = torch.randn(graph.num_sources, width * (1 if shared else 3)).to(dtype)
        functions = (partial(each.aggregate, graph, shared=shared) for each in (ops, plain))
        assert_matches(*functions, plain.strided(x), plain.strided(torch.randn(graph.num_entries, 3)))


@each_dtype
@pytest.mark.parametrize("width", WIDTHS)
def test_aggregate_adds_into_its_target_and_touches_nothing_around_it(dtype, width):
    graph = GRAPHS["wide"]
    x, start = torch.randn(graph.num_sources, width).to(dtype), torch.randn(graph.num_nodes, width).to(dtype)
    assert_matches(
        lambda x, start: ops.aggregate(graph, x, into=start.clone()),
        lambda x, start: plain.aggregate(graph, x) + start,
        x,
        start,
    )
    around = torch.full((graph.num_nodes + 140, width), 7.0, dtype=dtype)
    ops.aggregate(graph, x, into=around[70:-70])
    assert (around[:70] == 7).all()
    assert (around[-70:] == 7).all()


@each_graph
@each_dtype
@pytest.mark.parametrize("heads", [1, 3])
def test_edge_dots(graph, dtype, heads):
    for width in WIDTHS:
        inputs = (torch.randn(rows, heads * width).to(dtype) for rows in (graph.num_nodes, graph.num_sources))
        functions = (partial(each.edge_dots, graph, heads=heads) for each in (ops, plain))
        assert_matches(*functions, *map(plain.strided, inputs))


@each_dtype
@pytest.mark.parametrize("name", [name for name, graph in GRAPHS.items() if not graph.weighted])
def test_aggregate_max(name, dtype):
    graph = GRAPHS[name]
    present = torch.rand(graph.num_entries) < 0.5
    for width in WIDTHS:
        x = plain.strided(distinct_in_columns(graph.num_sources, width, dtype))
        assert_matches(partial(ops.aggregate_max, graph), partial(plain.maximum, graph), x)
        assert_matches(
            partial(ops.aggregate_max, graph, present=present.float()[:, None]),
            partial(plain.maximum, graph, present=present),
            x,
        )


def test_jobs_of_several_ranges():
    graph = plain.large_graph()
    x, other = torch.randn(2, graph.num_nodes, 130)
    assert_matches(partial(ops.aggregate, graph), partial(plain.aggregate, graph), x)
    assert_matches(partial(ops.aggregate_max, graph), partial(plain.maximum, graph), x)
    assert_matches(partial(ops.edge_dots, graph, heads=2), partial(plain.edge_dots, graph, heads=2), x, other)


@each_dtype
@pytest.mark.parametrize("operation", [ops.aggregate, ops.aggregate_max])
@pytest.mark.parametrize("source", [0, 1, 2])
def test_nan_reaches_its_destinations_and_no_others(operation, source, dtype):
    graph = Graph([0, 3, 4], [0, 1, 2, 3], num_sources=4)
    x = torch.randn(4, 9).to(dtype)
    x[source, 4] = torch.nan
    assert operation(graph, x).isnan().nonzero().tolist() == [[0, 4]]


@each_dtype
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_dot_product_ignores_the_memory_after_its_row(dtype, value):
    graph = Graph([0, 3], [0, 1, 2], num_sources=3)
    for width in WIDTHS:
        x = torch.ones(3, width, dtype=dtype)
        x[1, 0] = value
        dots = ops.edge_dots(graph, torch.ones(1, width, dtype=dtype), x)[:, 0]
        torch.testing.assert_close(dots, torch.tensor([width, value, width]), equal_nan=True)


@pytest.mark.parametrize("shared", [False, True])
def test_nan_spoils_only_the_gradients_of_its_own_coefficients(shared):
    graph = GRAPHS["wide"]
    x, direction = torch.randn(graph.num_sources, 7 if shared else 21), torch.randn(graph.num_nodes, 21)
    x[4, -7] = torch.nan
    coefficients = torch.randn(graph.num_entries, 3, requires_grad=True)
    (found,) = torch.autograd.grad(ops.aggregate(graph, x, coefficients, shared=shared), coefficients, direction)
    expected = plain.edge_dots(graph, direction, x.repeat(1, 3) if shared else x, 3)
    torch.testing.assert_close(found, expected, equal_nan=True)
