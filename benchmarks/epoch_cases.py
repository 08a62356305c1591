"""The benchmark's rows for one epoch of each model and trick, on each shape of graph."""

import math
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import peers
import torch
from timing import Case, epoch_of, evaluate

import nodewise as nw
from nodewise.pipeline.resources import resolve_precision

EPOCHS = {"small": (24, 9), "large": (6, 4)}  # nodewise's, and a peer's.


@contextmanager
def one_core_taken():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            yield
        finally:
            other.kill()


def training(
    name, recipe, settings=None, shape=lambda spec: spec, rivals=("dgl", "pyg-csr"), beside=nullcontext, **more
):
    settings = settings or {}

    @contextmanager
    def around():
        with beside():
            yield

    @around()
    def python(work):
        return epoch_of(partial(nw.evaluate, work.data, recipe, runs=1, epochs=EPOCHS[work.size][0], settings=settings))

    @around()
    def on_command_line(work):
        options = (part for key, value in settings.items() for part in ("--set", f"{key}={value}"))
        return epoch_of(partial(evaluate, work, recipe, "--epochs", EPOCHS[work.size][0], *options))

    @around()
    def peer(rival, dtype, work):
        chosen = nw.Recipe.load(recipe).set(settings).for_epochs(EPOCHS[work.size][1])
        if dtype == torch.bfloat16 and resolve_precision(chosen, work.task.graph) != "bfloat16":
            return math.inf
        return float(np.median(np.diff(peers.epochs(rival, work.task, chosen, dtype=dtype))))

    sides = {rival: partial(peer, rival, torch.float32) for rival in rivals}
    if recipe != "gat":  # DGL's attention refuses bfloat16, as PyG's CSR does.
        sides[f"{rivals[0]} in bfloat16"] = partial(peer, rivals[0], torch.bfloat16)
    return Case(f"Epoch: {name}", python, on_command_line, sides, shape, comparable=True, **more)


def changed(**changes):
    return partial(replace, **changes)


def denser(spec):
    return replace(spec, nodes=spec.nodes // 4, edges=spec.edges * 3)


EPOCH_CASES = [
    training("logistic", "logistic", rivals=["torch"]),
    training("mlp", "mlp", rivals=["torch"]),
    training("gcn", "gcn"),
    training("sage", "sage"),
    training("sage, max pooling", "sage", {"model.aggregator": "max"}),
    training("gat", "gat", rivals=["dgl"]),
    training("cs-gnn", "cs-gnn", rivals=["dgl"]),
    training("appnp, with consistency", "appnp"),
    training("no label input, logistic loss", "gcn", {"label_input.rate": 0, "loss.kind": "logistic"}),
    training("label reuse, savage loss", "gcn", {"label_input.reuse": 1, "loss.kind": "savage"}),
    training("FLAG", "gcn", {"flag.step": 0.01}),
    training("edge dropout", "gcn", {"dropout.edge": 0.3}),
    training("width 9", "gcn", {"model.width": 9}),
    training(
        "width 203, layer norm, ELU", "gcn", {"model.width": 203, "model.norm": "layer", "model.activation": "elu"}
    ),
    training("5 heads of 11", "gat", {"model.heads": 5, "model.width": 11}, rivals=["dgl"]),
    training("14 residual layers", "sage", {"model.layers": 14, "model.width": 24, "model.residual": True}),
    training("directed and weighted", "gcn", shape=changed(directed=True, weighted=True)),
    training("dense graph", "gcn", shape=denser),
    training("hubs", "gat", {"model.width": 24}, changed(skew=6), rivals=["dgl"]),
    training(
        "wide sparse features, dense for the peer", "gcn", shape=changed(features=1900, density=0.01), rivals=["dgl"]
    ),
    training("one core taken", "gcn", beside=one_core_taken),
]
