"""Time label propagation and Correct & Smooth against PyTorch Geometric, on the ogbn-arxiv graph.

    NODEWISE_DATA=FOLDER python benchmarks/propagation.py [--repeats 3] [--steps 50]

Every side starts from a normalised adjacency and runs the same number of steps. Correct & Smooth starts from seeded
random probabilities; PyTorch Geometric also clips at each of its steps. The fastest run of each side is shown.
"""

import argparse
import os
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch_geometric.nn import models

from nodewise.io import load
from nodewise.propagation import CorrectAndSmooth, correct_and_smooth, label_propagation


def peer_forms(graph):
    """PyTorch Geometric's two ways to take a graph, as keyword arguments."""
    matrix = graph.normalized("symmetric")
    indptr, sources, targets, weights = map(
        torch.tensor, (matrix.indptr, matrix.indices, matrix.destinations, matrix.values)
    )
    csr = torch.sparse_csr_tensor(indptr.int(), sources, weights, (graph.num_nodes, graph.num_nodes))
    return {
        "edge list": {"edge_index": torch.stack([sources, targets]).long(), "edge_weight": weights},
        "CSR": {"edge_index": csr, "edge_weight": weights},  # Without weights it would normalise again.
    }


def compare(name, ours, peer, forms, repeats):
    ours()  # Compiles the kernel.
    seconds = min(timeit.repeat(ours, number=1, repeat=repeats))
    print(f"{name}: nodewise {seconds:.2f} s", flush=True)
    for form, arguments in forms.items():
        theirs = min(timeit.repeat(partial(peer, **arguments), number=1, repeat=repeats if form == "CSR" else 1))
        print(f"  PyTorch Geometric, {form}: {theirs:.2f} s ({theirs / seconds:.1f}×)", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--steps", type=int, default=50)
    options = parser.parse_args()
    data = load(Path(os.environ["NODEWISE_DATA"]) / "ogbn-arxiv" if "NODEWISE_DATA" in os.environ else "ogbn-arxiv")
    graph, nodes, steps, classes = data.graph, data.splits[0].train, options.steps, len(data.classes)
    labels, forms = data.labels[nodes], peer_forms(graph)
    base = np.random.default_rng(0).dirichlet(np.ones(classes), graph.num_nodes).astype(np.float32)
    peer_base, peer_nodes, peer_labels = torch.tensor(base), torch.tensor(nodes).long(), torch.tensor(labels).long()
    start = torch.zeros(base.shape).index_put_((peer_nodes, peer_labels), torch.tensor(1.0))
    print(f"{data.summary}; {torch.get_num_threads()} threads")

    ours = partial(label_propagation, graph, nodes, labels, classes, steps=steps, clip=True)
    compare("Label propagation", ours, partial(models.LabelPropagation(steps, 0.9), start), forms, options.repeats)

    stages = models.CorrectAndSmooth(steps, 0.8, steps, 0.8)

    def peer(**form):
        corrected = stages.correct(peer_base, peer_labels, peer_nodes, **form)
        return stages.smooth(corrected, peer_labels, peer_nodes, **form)

    ours = partial(correct_and_smooth, graph, base, nodes, labels, CorrectAndSmooth(steps=steps))
    compare("Correct & Smooth", ours, peer, forms, options.repeats)


if __name__ == "__main__":
    main()
