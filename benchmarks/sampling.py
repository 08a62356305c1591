"""Time neighbour sampling against DGL's sampler, on the ogbn-arxiv graph: one epoch over the training nodes.

    pip install --no-deps --target DGL dgl==1.1.3 setuptools==69.5.1
    PYTHONPATH=DGL NODEWISE_DATA=FOLDER python benchmarks/sampling.py

Both sides return renumbered blocks for three layers. DGL uses every core, and nodewise one.
"""

import os
import timeit
from pathlib import Path

os.environ.setdefault("DGLBACKEND", "pytorch")

import dgl
import numpy as np
import torch

import nodewise as nw

LAYERS = 3


def compare(data, peer_graph, fanout, batch_size):
    nodes = np.random.default_rng(0).permutation(data.splits[0].train)
    batches = np.array_split(nodes, len(nodes) // batch_size)
    sampler = nw.sampling.NeighborSampler(data.graph, fanout)
    peer_sampler = dgl.dataloading.NeighborSampler([fanout] * LAYERS)

    def ours():
        return sum(block.num_entries for batch in batches for block in sampler.sample(batch, LAYERS, int(batch[0]))[1])

    def theirs():
        sampled = (peer_sampler.sample_blocks(peer_graph, torch.from_numpy(batch))[2] for batch in batches)
        return sum(block.num_edges() for blocks in sampled for block in blocks)

    edges = ours(), theirs()
    seconds, peer_seconds = (min(timeit.repeat(side, number=1, repeat=3)) for side in (ours, theirs))
    print(
        f"Fan-out {fanout}, batches of {batch_size}: nodewise {seconds:.2f} s for {edges[0]:,} edges; "
        f"DGL {peer_seconds:.2f} s for {edges[1]:,} ({peer_seconds / seconds:.1f}×)"
    )


if __name__ == "__main__":
    data = nw.load(Path(os.environ["NODEWISE_DATA"]) / "ogbn-arxiv")
    peer_graph = dgl.graph((torch.tensor(data.graph.indices).long(), torch.tensor(data.graph.destinations).long()))
    peer_graph.create_formats_()
    for fanout, batch_size in (10, 1024), (5, 256), (25, 4096):
        compare(data, peer_graph, fanout, batch_size)
