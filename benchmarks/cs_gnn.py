"""Time an epoch of `cs-gnn` against the same network written in PyTorch Geometric, on tolokers.

    NODEWISE_DATA=FOLDER python benchmarks/cs_gnn.py

An epoch is a training step and a validation pass. The peer finds its cut-off with the same NumPy call.
"""

import math
import os
import statistics
import time
from pathlib import Path

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages for the peer's tensors too.

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

import nodewise as nw

EPOCHS = 20


class PeerLayer(MessagePassing):
    def __init__(self, inputs, outputs, shape):
        super().__init__(aggr="add")
        width = math.ceil(inputs * math.sqrt(shape.feature_smoothness))
        self.context, self.surrounding = (nn.Linear(inputs, width, bias=False) for _ in range(2))
        self.output, self.cut = nn.Linear(2 * inputs, outputs), shape.label_smoothness

    def forward(self, x, edges):
        gathered = self.propagate(edges, x=x, p=self.context(x), key=self.surrounding(x))
        return functional.elu(self.output(torch.cat([x, gathered], 1)))

    def message(self, x_j, p_i, key_j, index, ptr, size_i):
        shares = softmax(functional.elu((p_i * (p_i - key_j)).sum(1)), index, ptr, size_i)
        count = math.ceil(len(shares) * self.cut)
        return (shares * (shares >= np.partition(shares.detach().numpy(), count)[count]))[:, None] * x_j


def peer_epochs(data, recipe, shape):
    width, rate, train = recipe.model.width, recipe.dropout.hidden, data.splits[0].train
    net = nn.ModuleList([PeerLayer(shape.inputs, width, shape), PeerLayer(width, width, shape), nn.Linear(width, 2)])
    edges = torch.tensor(np.stack([data.graph.indices, data.graph.destinations])).long()
    features, labels = torch.tensor(data.features), torch.tensor(data.labels[train]).long()
    optimizer = torch.optim.Adam(net.parameters(), 0.01)

    def logits(training):
        x = functional.dropout(features, recipe.dropout.input, training)
        for layer in net[:2]:
            x = functional.dropout(layer(x, edges), rate, training)
        return net[2](x)

    for _ in range(EPOCHS):
        optimizer.zero_grad()
        functional.cross_entropy(logits(True)[train], labels).backward()
        optimizer.step()
        with torch.no_grad():
            logits(False).argmax(1)
        yield time.perf_counter()


if __name__ == "__main__":
    data, ends = nw.load(Path(os.environ["NODEWISE_DATA"]) / "npz/tolokers.npz"), []
    model = nw.fit(data, "cs-gnn", epochs=EPOCHS, progress=lambda *_: ends.append(time.perf_counter()))
    ours, theirs = (
        statistics.median(np.diff(each))
        for each in (ends, list(peer_epochs(data, model.recipe, model.predictor.shape)))
    )
    print(f"nodewise {1e3 * ours:.0f} ms; PyTorch Geometric {1e3 * theirs:.0f} ms ({theirs / ours:.1f}×)")
