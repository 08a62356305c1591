"""Time `nodewise.load` against pandas with `Series.map`, on generated CSV files with text ids.

    python benchmarks/reading.py [--nodes 1000000] [--edges 10000000] [--repeats 3]

Both sides end with the same merged graph, two standardised numbers, a one-hot category and class numbers.
Each run is a fresh process, timed after its imports. The fastest run of each side is shown, with the peak
memory that reading added. A tenth of the size runs first, to show how time and memory grow.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import bs4  # noqa: F401
import duckdb  # noqa: F401
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import nodewise.io.graph_files  # noqa: F401
from nodewise.graph import Graph
from nodewise.io import load


def write_files(folder, num_nodes, num_edges):
    random = np.random.default_rng(0)
    ids = pa.array([f"user-{number:08x}" for number in random.choice(2**32, num_nodes, replace=False)])
    nodes = {
        "id": ids,
        "age": random.integers(18, 90, num_nodes),
        "spend": random.lognormal(3, 1, num_nodes).round(2),
        "region": random.choice(["north", "south", "east", "west"], num_nodes),
        "segment": random.choice(["", "", "", "home", "trade"], num_nodes),
    }
    edges = {end: ids.take(random.integers(0, num_nodes, num_edges)) for end in ("source", "target")}
    for name, columns in (("nodes.csv", nodes), ("edges.csv", edges)):
        pyarrow.csv.write_csv(pa.table(columns), folder / name, pyarrow.csv.WriteOptions(quoting_style="none"))


def with_nodewise(folder):
    data = load(folder / "nodes.csv", edges=folder / "edges.csv", label="segment")
    return data.graph, data.features, data.labels


def with_pandas(folder):
    nodes, edges = pd.read_csv(folder / "nodes.csv"), pd.read_csv(folder / "edges.csv")
    numbers = pd.Series(np.arange(len(nodes)), index=nodes["id"])
    sources, targets = (edges[end].map(numbers).to_numpy() for end in ("source", "target"))
    values = nodes[["age", "spend"]]
    features = pd.concat([(values - values.mean()) / values.std(), pd.get_dummies(nodes["region"])], axis=1)
    labels = pd.factorize(nodes["segment"], sort=True)[0]
    return Graph.from_edges(sources, targets, len(nodes)), features.to_numpy(np.float32), labels


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def measure(reader, folder):
    before, start = peak_memory(), time.perf_counter()
    graph, features, labels = reader(folder)
    seconds, memory = time.perf_counter() - start, peak_memory() - before
    return seconds, memory, (graph.num_edges, int(graph.indices.sum()), features.shape, int(labels.sum()))


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(num_nodes, num_edges, repeats):
    """Print both readers' figures, and return nodewise's seconds and memory."""
    readers = {"nodewise": with_nodewise, "pandas": with_pandas}
    with tempfile.TemporaryDirectory() as name:
        in_fresh_process(write_files, Path(name), num_nodes, num_edges)
        rounds = [
            [in_fresh_process(measure, reader, Path(name)) for reader in readers.values()] for _ in range(repeats)
        ]
    ours, theirs = map(min, zip(*rounds, strict=True))
    if ours[2] != theirs[2]:
        sys.exit(f"The readers disagree: {ours[2]} and {theirs[2]}.")
    print(f"{num_nodes:,} nodes, {num_edges:,} edge rows")
    for name, (seconds, memory, _) in zip(readers, (ours, theirs), strict=True):
        print(f"  {name:10}{seconds:7.2f} s{memory:7.2f} GiB")
    print(f"  nodewise is {theirs[0] / ours[0]:.1f}× as fast")
    return np.array(ours[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    tenth, full = (compare(options.nodes // part, options.edges // part, options.repeats) for part in (10, 1))
    seconds, memory = full / tenth
    print(f"For 10× the data, nodewise takes {seconds:.1f}× the time and {memory:.1f}× the memory")


if __name__ == "__main__":
    main()
