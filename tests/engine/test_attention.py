import pytest
import torch
from engine import references as plain
from engine.back_ends import each_back_end
from engine.references import GRAPHS, assert_close, assert_matches

from nodewise import ops
from nodewise.graph import Graph

pytestmark = each_back_end
TERMS = ("by_source", "by_destination", "by_edge")


def scores(graph, heads):
    return [torch.randn(rows, heads) for rows in (graph.num_sources, graph.num_nodes, graph.num_entries)]


def attend(graph, seed=1, **options):
    torch.manual_seed(seed)
    return ops.attention_coefficients(graph, **options)


def check(graph, names, inputs, **options):
    assert_matches(
        lambda *terms: attend(graph, **dict(zip(names, terms, strict=True)), **options),
        lambda *terms: plain.attention(graph, **dict(zip(names, terms, strict=True)), **options),
        *inputs,
    )


@pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)
@pytest.mark.parametrize("slope", [0.2, None])
@pytest.mark.parametrize("normalized", [False, True])
def test_coefficients_with_any_terms(graph, slope, normalized):
    for heads, used in (1, [0, 1, 2]), (3, [0, 1]), (8, [0]), (2, [1, 2]), (9, [2]):
        terms = scores(graph, heads)
        inputs = [plain.strided(terms[index]) for index in used]
        check(graph, [TERMS[index] for index in used], inputs, slope=slope, normalized=normalized)


def test_bfloat16_scores_give_float32_coefficients():
    graph = GRAPHS["weighted"]
    terms = [term.bfloat16() for term in scores(graph, 3)]
    assert attend(graph, by_source=terms[0]).dtype == torch.float32
    check(graph, TERMS, terms)


def test_a_job_of_several_ranges():
    check(plain.large_graph(), TERMS, scores(plain.large_graph(), 3))


def test_huge_scores_do_not_overflow():
    graph = Graph([0, 3, 5], [0, 1, 2, 3, 4], num_sources=5)
    shares = attend(graph, by_source=torch.tensor([[1e30], [1e30], [0], [-1e30], [-1e30]]))
    assert shares[:, 0].tolist() == [0.5, 0.5, 0, 0.5, 0.5]


@pytest.mark.parametrize("normalized", [False, True])
def test_edges_of_weight_zero_get_no_attention(normalized):
    graph = Graph([0, 2, 3, 3], [1, 2, 2], [1, 0, 0], directed=True)
    assert attend(graph, by_source=torch.randn(3, 1), normalized=normalized)[:, 0].tolist() == [1, 0, 0]


@pytest.mark.parametrize("slope", [0.2, None])
def test_nan_spoils_its_own_row_and_head(slope):
    graph = Graph([0, 3, 5], [0, 1, 2, 3, 4], num_sources=5)
    by_source = torch.randn(5, 2)
    by_source[1, 1] = torch.nan
    assert attend(graph, by_source=by_source, slope=slope).isnan().nonzero().tolist() == [[0, 1], [1, 1], [2, 1]]


@pytest.mark.parametrize("normalized", [False, True])
def test_edge_dropout_comes_before_the_softmax_and_attention_dropout_after(normalized):
    graph = plain.random_graph(200, 900, directed=True, weighted=True)
    level = torch.zeros(graph.num_entries, 3)
    present = attend(graph, by_edge=level, edge_dropout=0.4)[:, 0] > 0
    kept = attend(graph, by_edge=level, dropout=0.25) > 0
    options = {"edge_dropout": 0.4, "dropout": 0.25, "normalized": normalized}
    assert_matches(
        lambda *terms: attend(graph, **dict(zip(TERMS, terms, strict=True)), **options),
        lambda *terms: plain.attention(graph, *terms, normalized=normalized, present=present) * kept / 0.75,
        *scores(graph, 3),
    )


def test_dropout_rates_and_independence():
    graph = plain.large_graph()
    level = torch.zeros(graph.num_entries, 2)
    present = attend(graph, by_edge=level, edge_dropout=0.3) > 0
    kept = attend(graph, by_edge=level, dropout=0.3) > 0
    later = attend(graph, seed=2, by_edge=level, edge_dropout=0.3) > 0
    assert torch.equal(present[:, 0], present[:, 1])
    masks = torch.stack([present[:, 0], later[:, 0], kept[:, 0], kept[:, 1]]).float()
    assert_close(masks.mean(1), torch.full((4,), 0.7), 0.01)
    assert_close(masks.corrcoef(), torch.eye(4), 0.02)


def test_a_node_that_loses_every_edge_aggregates_zero():
    graph = plain.random_graph(200, 300).with_self_loops
    by_source = torch.randn(200, 1, requires_grad=True)
    totals = ops.aggregate(graph, torch.ones(200, 1), attend(graph, by_source=by_source, edge_dropout=0.8))
    lost = totals == 0
    assert 40 < lost.sum() < 160
    assert_close(totals, (~lost).float())
    totals.square().sum().backward()
    assert_close(by_source.grad, torch.zeros(200, 1))
