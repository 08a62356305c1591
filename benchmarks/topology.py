"""Time the local topology features against a plain SciPy version, and measure their peak memory on ogbn-arxiv.

    NODEWISE_DATA=path/to/data python benchmarks/topology.py [--graphs cora tolokers ogbn-arxiv] [--sample 300]

Both sides use the same capped neighbourhoods and Chebyshev series, and their results are compared.
SciPy is timed on a sample of the nodes, on one thread. Each graph has a fresh process, whose peak includes the
imports and the reading of the graph.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
from scipy.special import ive

from nodewise.features.topology import DEFAULT_CAP, GRID, topology_features
from nodewise.io import load

HOPS, TAU, TERMS = 2, 0.5, 7


def neighbourhood(adjacency, node):
    members, frontier = {node: None}, [node]
    for _ in range(HOPS):
        rows = [adjacency.indices[adjacency.indptr[row] : adjacency.indptr[row + 1]][:DEFAULT_CAP] for row in frontier]
        known = len(members)
        for other in chain.from_iterable(zip_longest(*(row.tolist() for row in rows), fillvalue=node)):
            members[other] = None
            if len(members) == DEFAULT_CAP:
                return list(members)
        frontier = list(members)[known:]
    return list(members)


def with_scipy(adjacency, node):
    members = neighbourhood(adjacency, node)
    local = adjacency[members][:, members]
    scales = sp.diags_array(np.maximum(local.sum(axis=1), 1) ** -0.5)
    normalised = scales @ local @ scales
    terms = [np.eye(1, len(members))[0]]
    terms.append(normalised @ terms[0])
    while len(terms) < TERMS:
        terms.append(2 * (normalised @ terms[-1]) - terms[-2])
    wavelet = 2 * ive(np.arange(TERMS), TAU) @ terms - ive(0, TAU) * terms[0]
    values = np.exp(1j * np.outer(GRID, wavelet)).mean(axis=1)
    return np.concatenate([values.real, values.imag])


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def measure(path, sample):
    graph, threads = load(path).graph, torch.get_num_threads()
    topology_features(graph, [0])
    features, seconds = timed(lambda: topology_features(graph, hops=HOPS, tau=TAU))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    torch.set_num_threads(1)
    _, serial_seconds = timed(lambda: topology_features(graph, hops=HOPS, tau=TAU))

    nodes = np.random.default_rng(0).permutation(graph.num_nodes)[:sample]
    adjacency = graph.to_scipy().astype(np.float64)
    expected, scipy_seconds = timed(lambda: [with_scipy(adjacency, node) for node in nodes])
    np.testing.assert_allclose(features[nodes], expected, atol=1e-5)

    plain = 1e6 * scipy_seconds / len(nodes)
    serial, threaded = (1e6 * total / graph.num_nodes for total in (serial_seconds, seconds))
    return (
        f"{path.stem}: for each node, SciPy {plain:.0f} µs; nodewise {serial:.1f} µs on one thread "
        f"({plain / serial:.0f}×) and {threaded:.1f} µs on {threads} ({plain / threaded:.0f}×). "
        f"All {graph.num_nodes:,} nodes: {seconds:.2f} s, peak {peak / 2**30:.2f} GiB."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--graphs", nargs="+", default=["cora", "amazon_photo", "tolokers", "ogbn-arxiv"])
    parser.add_argument("--sample", type=int, default=300, help="the number of nodes that SciPy is timed on")
    options = parser.parse_args()
    if not os.environ.get("NODEWISE_DATA"):
        parser.error("set NODEWISE_DATA to the folder of real graphs")
    folder = Path(os.environ["NODEWISE_DATA"])
    for name in options.graphs:
        path = folder / name if (folder / name).is_dir() else folder / "npz" / f"{name}.npz"
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(measure, path, options.sample).result())


if __name__ == "__main__":
    main()
