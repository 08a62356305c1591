import numpy as np
import pytest
import torch
from engine import back_ends
from engine.references import random_graph

from nodewise.nn import Network, Shape
from nodewise.nn.layer import GraphLayer
from nodewise.recipes import Recipe

_MODELS = {
    "mlp": {"kind": "mlp", "residual": True},
    "gcn": {"kind": "gcn", "skip": True, "residual": True, "norm": "layer"},
    "sage-mean": {"kind": "sage", "skip": True, "norm": "batch"},
    "sage-sum": {"kind": "sage", "aggregator": "sum", "encoder": 7},
    "sage-max": {"kind": "sage", "aggregator": "max", "skip": True, "activation": "elu"},
    "gat": {"kind": "gat", "heads": 2, "edge_features": True, "edge_width": 4, "output": "linear"},
    "gat-normalized": {"kind": "gat", "heads": 3, "normalized": True, "skip": True, "residual": True},
    "cs-gnn": {"kind": "cs-gnn", "skip": True, "activation": "elu", "edge_features": True, "output": "linear"},
    "appnp": {"kind": "appnp"},
}


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["numba", "torch", "triton"])
def back_end(request, monkeypatch):
    back_ends.use(request.param, monkeypatch)
    with np.errstate(all="ignore"):  # Triton's interpreter computes the masked lanes too.
        yield


@pytest.fixture(params=[True, False], ids=["projecting-first", "aggregating-first"])
def either_order(request, monkeypatch):
    monkeypatch.setattr(GraphLayer, "projects_first", lambda *_: request.param)


@pytest.fixture(params=[(name, kind) for name in _MODELS for kind in ("plain", "weighted", "directed")], ids="-".join)
def model(request):
    """A three-layer network in evaluation mode, with a graph, features and side information for it."""
    name, kind = request.param
    settings, directed = _MODELS[name], kind == "directed"
    weighted = kind != "plain" and name != "sage-max"
    graph = random_graph(200, 260, directed=directed, weighted=weighted, edge_columns=2)
    steps = {"propagation": {"steps": 3}} if name == "appnp" else {}
    recipe = Recipe.from_dict({"model": {"layers": 3, "width": 9, **settings}, **steps})
    side = torch.randn(200, 2) if name == "cs-gnn" else None
    shape = Shape(5, 3, directed, 2 * settings.get("edge_features", 0), 0 if side is None else 2, 0.5, 0.3)
    network, x = Network(recipe, shape), torch.randn(200, 5)
    network(graph, x, side)  # Gives the running statistics and the cut-offs their values.
    return network.eval(), graph, x, side
