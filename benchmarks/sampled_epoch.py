"""Time one sampled training epoch against DGL's, on a store that `scale.py` made.

    pip install --no-deps --target DGL dgl==1.1.3 setuptools==69.5.1
    PYTHONPATH=DGL python benchmarks/sampled_epoch.py FOLDER/0.1/store

Both train the `sage` recipe without label input: 3 layers of 128 with batch norm and dropout, fan-out 10, batches of
1,024, Adam and the Loge loss, in float32 on every core. DGL gets features that are already scaled and in memory.
The time is that of the faster of two epochs, with sampling and without validation.
"""

import os
import sys
import time
from dataclasses import replace
from itertools import pairwise

os.environ.setdefault("DGLBACKEND", "pytorch")

import dgl
import numpy as np
import torch
from torch import nn

import nodewise as nw
from nodewise.pipeline import Job, make_predictor

EPOCHS = 2
RECIPE = nw.Recipe.load("sage").set(
    {
        "label_input.rate": 0,
        "sampler": {"kind": "neighbor", "fanout": 10, "batch_size": 1024},
        "training": {"epochs": EPOCHS, "precision": "float32"},
    }
)


class PeerNetwork(nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        hidden = [RECIPE.model.width] * RECIPE.model.hidden_layers
        self.layers = nn.ModuleList(dgl.nn.SAGEConv(*sizes, "mean") for sizes in pairwise([inputs, *hidden, classes]))
        self.between = nn.ModuleList(
            nn.Sequential(nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(RECIPE.dropout.hidden)) for width in hidden
        )

    def forward(self, blocks, x):
        x = nn.functional.dropout(x, RECIPE.dropout.input)
        for block, layer, between in zip(blocks, self.layers, [*self.between, nn.Identity()], strict=True):
            x = between(layer(block, x))
        return x


def ours(task):
    """Each epoch's end, and its loss."""
    marks = []
    job = Job(progress=lambda epoch: marks.append((time.perf_counter(), epoch.train_loss)))
    job = replace(job, announce=lambda _: marks.append((time.perf_counter(), None)))
    make_predictor(RECIPE).fit(replace(task, valid=task.valid[:0]), job)
    return marks


def theirs(task):
    graph = dgl.graph((torch.tensor(task.graph.indices).long(), torch.tensor(task.graph.destinations).long()))
    graph = graph.formats("csc")
    x, labels = torch.tensor(task.features), torch.zeros(task.graph.num_nodes, dtype=torch.int64)
    labels[task.train.nodes] = torch.tensor(task.train.values)
    network, sampler = PeerNetwork(x.shape[1], task.num_classes), dgl.dataloading.NeighborSampler([10] * 3)
    optimizer = torch.optim.Adam(network.parameters(), 0.01, weight_decay=RECIPE.training.weight_decay)
    marks = [(time.perf_counter(), None)]
    for _ in range(EPOCHS):
        nodes, losses = np.random.default_rng(0).permutation(task.train.nodes), []
        for batch in np.array_split(nodes, -(-len(nodes) // RECIPE.sampler.batch_size)):
            inputs, targets, blocks = sampler.sample_blocks(graph, torch.from_numpy(batch))
            loss = nw.nn.loge_loss(network(blocks, x.index_select(0, inputs)), labels[targets])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        marks.append((time.perf_counter(), np.mean(losses)))
    return marks


if __name__ == "__main__":
    data = nw.load(sys.argv[1])
    seconds = []
    for name, side in ("nodewise", ours), ("DGL", theirs):
        times, losses = zip(*side(data.task(data.splits[0])), strict=True)
        seconds.append(np.diff(times).min())
        print(f"{name}: {seconds[-1]:.2f} s an epoch; the last one's loss was {losses[-1]:.3f}")
    print(f"{seconds[1] / seconds[0]:.1f}×")
