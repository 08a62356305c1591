"""Every model and trick on a GPU. These need no library but the engine's."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from engine.references import random_graph
from simulated_gpu import HostReads

from nodewise import nn, propagation, training
from nodewise.dataset import Labels
from nodewise.errors import InputError
from nodewise.kernels import backends, devices, replay
from nodewise.recipes import Recipe

NODES, CLASSES, EPOCHS = 90, 3, 5
GAT = {"kind": "gat", "heads": 2, "edge_features": True, "normalized": True}
SETTINGS = {
    "mlp": {"model": {"kind": "mlp", "norm": "layer"}, "training.optimizer": "rmsprop"},
    "gcn": {"model": {"kind": "gcn", "skip": True, "norm": "batch", "residual": True, "layers": 3}},
    "sage-max": {"model": {"kind": "sage", "aggregator": "max", "skip": True}, "training.averaging": 0.9},
    "gat": {"model": GAT, "label_input": {"rate": 0.5, "reuse": 1}, "loss.kind": "loge"},
    "cs-gnn": {"model": {"kind": "cs-gnn", "edge_features": True, "output": "linear"}},
    "appnp": {"model.kind": "appnp", "propagation.steps": 2, "consistency": {"weight": 1.0, "warmup": 4}},
    "sparse": {"model.kind": "sage", "label_input.rate": 0.5},
    "multilabel": {"model.kind": "gcn", "label_input.rate": 0.5, "loss.kind": "savage"},
}
NOISE = {"dropout": {"input": 0.2, "hidden": 0.3, "edge": 0.2, "attention": 0.1, "node": 0.2}, "flag.step": 0.01}
each_model = pytest.mark.parametrize("name", SETTINGS)
stock_only = pytest.mark.parametrize("gpu", ["torch"], indirect=True)


def train(name, device, *changes, validates=True, dtype=torch.float32, recomputes=False, **options):
    """The history, and every node's logits."""
    generator = np.random.default_rng(0)
    graph = random_graph(NODES, 300, directed=name == "gat", weighted=name != "sage-max", edge_columns=2)
    x = generator.normal(size=(NODES, 6)).astype(np.float32)
    values = (x[:, :CLASSES] > 0).astype(np.int8) if name == "multilabel" else x[:, :CLASSES].argmax(1)
    known, valid = (Labels(nodes, values[nodes]) for nodes in np.split(np.arange(60), [40]))
    recipe = Recipe().set(SETTINGS[name]).set({"model.width": 8, "training": {"epochs": EPOCHS, "select": "last"}})
    for each in changes:
        recipe = recipe.set_usable(each)
    side = x[:, :2].copy() if name == "cs-gnn" else None
    inputs = training.Inputs(
        graph, sp.csr_array(x * (x > 0)) if name == "sparse" else x, side, device=device, **options
    )
    columns = 6 + CLASSES * bool(recipe.label_input.rate)
    shape = nn.Shape(columns, CLASSES, graph.directed, 2 * recipe.model.edge_features, 2 * (side is not None), 0.5, 0.3)
    torch.manual_seed(0)
    classifier = training.Classifier(nn.Network(recipe, shape).to(device), recipe, CLASSES, known.multilabel, dtype)
    classifier.network.recomputes = recomputes
    history = training.train(classifier, inputs, known, valid if validates else valid[:0])
    return history, training.Inference(classifier, inputs, known, np.arange(NODES))()


def assert_same_run(first, second, tolerance=2e-3):
    losses = ([(each.train_loss, each.valid_loss) for each in history.epochs] for history, _ in (first, second))
    np.testing.assert_allclose(*losses, rtol=tolerance)
    torch.testing.assert_close(first[1], second[1], rtol=0, atol=10 * tolerance)


@pytest.fixture
def same_host_draws(monkeypatch):
    """Seeding the GPU takes a draw from the CPU's generator, which would shift the labels that are shown."""
    monkeypatch.setattr(devices, "follow_host_generator", lambda _: None)


@each_model
@pytest.mark.usefixtures("same_host_draws")
def test_a_run_without_noise_is_the_cpus(gpu, name):
    assert_same_run(train(name, gpu), train(name, devices.CPU))


@stock_only
@each_model
def test_a_step_copies_nothing_to_the_host(gpu, name):
    def reads(epochs):
        with HostReads() as watcher:
            train(name, gpu, NOISE, {"training.epochs": epochs, "flag.ascents": 2}, validates=False)
        return len(watcher.seen)

    assert reads(2) - reads(1) == 1  # The epoch's mean loss, once it is over.


@pytest.mark.parametrize("gpu", ["triton"], indirect=True)
@each_model
def test_replayed_steps_draw_fresh_noise_and_follow_their_inputs(gpu, name, monkeypatch):
    recorded, make = [], torch.cuda.CUDAGraph
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: recorded.append(make()) or recorded[-1])
    replayed = train(name, gpu, NOISE, {"flag.ascents": 2})
    assert len(recorded) == 2  # The step, and the validation.
    monkeypatch.setattr(replay, "_REHEARSALS", EPOCHS)
    assert_same_run(replayed, train(name, gpu, NOISE, {"flag.ascents": 2}))


@pytest.mark.parametrize(("name", "kind"), [("gat", "neighbor"), ("sparse", "fastgcn"), ("appnp", "ladies")])
@pytest.mark.usefixtures("same_host_draws")
def test_sampled_batches_and_inference_in_blocks(gpu, name, kind):
    sampler = {"sampler.kind": kind}, {"sampler.batch_size": 12, "training.epochs": 2}
    assert_same_run(*(train(name, device, *sampler, blockwise=True) for device in (gpu, devices.CPU)))


def test_bfloat16_and_recomputation(gpu):
    assert_same_run(train("gcn", gpu, dtype=torch.bfloat16), train("gcn", gpu), tolerance=0.03)
    assert_same_run(train("gcn", gpu, recomputes=True), train("gcn", gpu))
    noise = {"dropout": NOISE["dropout"]}
    assert_same_run(train("sparse", gpu, noise, recomputes=True), train("sparse", gpu, noise))


def test_propagation(gpu):
    graph, nodes = random_graph(NODES, 300, weighted=True), np.arange(30)
    base = np.random.default_rng(0).dirichlet(np.ones(CLASSES), NODES)
    settings = replace(propagation.CorrectAndSmooth(steps=5), autoscale=False)

    def results():
        spread = propagation.label_propagation(graph, nodes, nodes % CLASSES, steps=5, clip=True)
        return spread, propagation.correct_and_smooth(graph, base, nodes, nodes % CLASSES, settings)

    with devices.using(gpu), HostReads() as watcher:
        found = results()
    assert len(watcher.seen) == 3
    np.testing.assert_allclose(found, results(), atol=1e-5)


def test_a_layer_takes_arrays_to_its_device_and_refuses_tensors_on_another(gpu):
    graph, layer, x = random_graph(), nn.GATConv(4, 3, heads=2), torch.randn(40, 4)
    expected = layer(graph, x)
    torch.testing.assert_close(layer.to(gpu)(graph, x.numpy()).cpu(), expected, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="one device"):
        layer(graph, x)


def test_the_gpus_kernels_are_stock_unless_triton_is_asked_for(monkeypatch):
    monkeypatch.delenv("NODEWISE_BACKEND", raising=False)
    assert backends.of(torch.device("cuda")).name == "torch"
    monkeypatch.setenv("NODEWISE_BACKEND", "fast")
    assert backends.of(devices.CPU).name == "numba"
    with pytest.raises(InputError, match="torch or triton"):
        backends.of(torch.device("cuda"))
