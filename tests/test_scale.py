from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from planted import SMALL, communities, probabilities, random_graph
from scipy.sparse.csgraph import connected_components

import nodewise as nw

GRAPHS = {
    "plain": {},
    "directed and weighted": {"directed": True, "weights": np.linspace(0.5, 3, 900)},
    "edge features": {"edge_features": np.linspace(0, 1, 900)[:, None]},
}
NETWORKS = {
    "gcn": ("gcn", {"model.residual": True, "label_input.reuse": 1}),
    "sage": ("sage", {"model.encoder": 8, "model.norm": "layer", "model.output": "linear"}),
    "gat": ("gat", {"model.normalized": True}),
    "cs-gnn": ("cs-gnn", {"model.side_columns": 2}),
    "appnp": ("appnp", {"propagation.stage": "hidden"}),
    "mlp": ("mlp", {"correct_and_smooth.enabled": True}),
}


def as_if_large(monkeypatch):
    """A few hundred nodes then take the way of millions."""
    monkeypatch.setattr("nodewise.graph.csr.LARGE_FROM", 1)
    monkeypatch.setattr("nodewise.graph.csr.BLOCK_ENTRIES", 1)
    monkeypatch.setattr("nodewise.pipeline.preparation.LAZY_FROM", 1)
    monkeypatch.setattr("nodewise.pipeline.table.BLOCK_CELLS", 200)


def with_sparse_features(data):
    return replace(data, features=sp.csr_array(np.where(data.features > 0.8, data.features, 0)))


@pytest.mark.parametrize("graph", [*GRAPHS, "sparse features"])
@pytest.mark.parametrize("network", [*NETWORKS, "label-propagation"])
def test_blocks_predict_what_the_whole_graph_does(graph, network, monkeypatch):
    data = communities(**GRAPHS[graph]) if graph in GRAPHS else with_sparse_features(communities())
    name, settings = NETWORKS.get(network, (network, None))
    model = nw.fit(data, name, **({"epochs": 3, "settings": SMALL | settings} if settings else {}))
    whole = model.predict()
    as_if_large(monkeypatch)
    assert len(data.graph.row_ranges()) > 4
    pd.testing.assert_frame_equal(model.predict(), whole, atol=2e-5)


@pytest.mark.parametrize("graph", [*GRAPHS, "sparse features", "multi-label"])
def test_blocks_diagnose_what_the_whole_graph_does(graph, monkeypatch):
    def found():
        data = communities(**GRAPHS.get(graph, {}))
        labels = np.column_stack([data.labels > 0, data.labels < 2]).astype(np.int8)
        data = replace(data, labels=labels, classes=(0, 1)) if graph == "multi-label" else data
        return pd.json_normalize(nw.diagnose(with_sparse_features(data) if "sparse" in graph else data).to_dict())

    whole = found()
    as_if_large(monkeypatch)
    pd.testing.assert_frame_equal(found(), whole, rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_components_agree_with_scipy(seed):
    graph = random_graph(300, 200, seed, directed=bool(seed % 2))
    expected = connected_components(graph.to_scipy(), directed=False)[1]
    np.testing.assert_array_equal(np.unique(graph.components, return_inverse=True)[1], expected)


@pytest.mark.parametrize("network", sorted(NETWORKS.keys() - {"mlp"}))
def test_sampled_training_on_a_large_graph_learns(network, monkeypatch):
    as_if_large(monkeypatch)
    name, settings = NETWORKS[network]
    settings = SMALL | settings | {"sampler.kind": "neighbor", "sampler.batch_size": 32, "dropout.input": 0.1}
    assert nw.evaluate(communities(signal=2), name, runs=1, epochs=12, settings=settings).test_mean > 0.8


@pytest.mark.parametrize("ending", ["csv", "tsv.gz", "parquet"])
def test_predictions_are_written_in_blocks(ending, tmp_path, monkeypatch):
    data = replace(communities(), ids=np.array([f"n{k}" if k < 299 else 'a,\t"b"\n' for k in range(300)], object))
    model = nw.fit(replace(data, classes=("x", "y", "z")), "label-propagation")
    as_if_large(monkeypatch)
    model.write_predictions(path := tmp_path / f"all.{ending}")
    written = pd.read_parquet(path) if ending == "parquet" else pd.read_csv(path, sep="\t" if "tsv" in ending else ",")
    expected = model.predict()
    assert written[["id", "prediction"]].to_numpy().tolist() == expected[["id", "prediction"]].to_numpy().tolist()
    np.testing.assert_allclose(probabilities(written), probabilities(expected), rtol=1e-6)


@pytest.mark.parametrize("kind", ["gcn", "gat", "cs-gnn"])
def test_recomputing_gives_the_same_gradient_and_statistics(kind):
    data = communities()
    settings = {"model": {"kind": kind, "layers": 5, "width": 8, "residual": True, "norm": "batch"}}
    recipe = nw.Recipe().set(settings | {"dropout": {"input": 0.2, "hidden": 0.3, "edge": 0.2}})

    def step(recomputes):
        torch.manual_seed(0)
        network, kept = nw.nn.Network(recipe, nw.nn.Shape(8, 3, label_smoothness=0.2)), []
        network.recomputes = recomputes
        with torch.autograd.graph.saved_tensors_hooks(
            lambda each: kept.append(each.numel()) or each, lambda each: each
        ):
            logits = network(data.graph, data.features)
        logits.square().sum().backward()
        return [*(each.grad for each in network.parameters()), *network.buffers()], sum(kept)

    (plain, all_kept), (again, fewer_kept) = step(False), step(True)
    torch.testing.assert_close(again, plain)
    assert fewer_kept < all_kept / 2


def test_the_plan_follows_the_memory_and_is_announced(caplog, monkeypatch):
    caplog.set_level("INFO", "nodewise")
    monkeypatch.setattr("nodewise.graph.csr.BLOCK_ENTRIES", 2**16)

    def run(data, memory, **settings):
        return nw.evaluate(data, "gcn", runs=1, epochs=1, memory=memory, precision="float32", settings=settings).runs[0]

    sparse, dense = communities(9000, degree=2), communities(9000, degree=200)
    full, recomputed = (run(sparse, memory, model={"layers": 9, "width": 256}) for memory in (None, 0.6))
    assert (full.plan, recomputed.plan, run(dense, 0.6).plan) == ("full", "recomputed", "sampled")
    assert full.test == recomputed.test
    assert nw.fit(dense, "gcn", epochs=1, memory=0.6).recipe.sampler.kind == "neighbor"
    assert all(f"Plan: {how}" in caplog.text for how in ("full batch, in", "full batch with recomputed", "sampled"))
    with pytest.raises(nw.InputError, match=r"--memory allows 0\.6 GiB"):
        run(dense, 0.6, sampler={"kind": "full"})


def test_auto_samples_or_drops_what_does_not_fit():
    data = communities(21_000, signal=1.0, degree=100)
    model = nw.fit(data, epochs=1, memory=0.72, settings={"search.candidates": 3})
    notes = {entry.name: entry.note for entry in model.leaderboard.entries}
    assert notes["gcn"] == "sampled"
    assert not any("failed" in note for note in notes.values())
    assert model.score.value > 0.9


def test_generated_graphs_have_hubs_planted_classes_and_shuffled_ids(tmp_path):
    nodes, edges = nw.synthetic.write(tmp_path, 6000, 60_000, features=4, classes=5, homophily=0.6, signal=1)
    data = nw.load(nodes, edges=edges, label="label", split="split")
    degrees, found = np.diff(data.graph.indptr), nw.diagnose(data, labels="all")
    assert (data.features.shape, len(data.classes), len(data.splits[0].train)) == ((6000, 4), 5, 500)
    assert 58_000 < found.edges <= 60_000
    assert degrees.max() > 50 * np.median(degrees)
    assert found.label_smoothness == pytest.approx(0.4 * 0.8, abs=0.02)
    assert abs(np.corrcoef([np.log1p(degrees), data.ids, np.arange(6000), data.labels]) - np.eye(4)).max() < 0.05
    assert nw.evaluate(data, "logistic", runs=1, epochs=50).test_mean > 0.4
