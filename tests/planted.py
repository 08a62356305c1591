"""Small generated graphs with known answers, and a way to run the command line."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import nodewise as nw
from nodewise.dataset import Split

SMALL = {"model.width": 16}


def communities(nodes=300, classes=3, signal=0.6, homophily=0.85, degree=6, seed=0, **graph_options):
    """Classes that both the features and the edges hint at, with a 50/25/25 split."""
    generator = np.random.default_rng(seed)
    labels = np.arange(nodes) % classes
    features = signal * np.eye(classes, 8)[labels] + generator.standard_normal((nodes, 8))
    sources = generator.integers(nodes, size=nodes * degree // 2)
    alike = generator.integers(nodes // classes, size=len(sources)) * classes + labels[sources]
    targets = np.where(generator.random(len(sources)) < homophily, alike, generator.integers(nodes, size=len(sources)))
    return dataset(nw.Graph.from_edges(sources, targets, nodes, **graph_options), features, labels, seed)


def dataset(graph, features, labels, seed=0):
    nodes = graph.num_nodes
    parts = np.split(np.random.default_rng(seed).permutation(nodes), [nodes // 2, 3 * nodes // 4])
    classes = tuple(range(labels.shape[1] if labels.ndim == 2 else labels.max() + 1))
    return nw.Dataset(
        graph, np.arange(nodes), features.astype(np.float32), labels, classes, (Split(*map(np.sort, parts)),)
    )


def random_graph(nodes, edges, seed=0, **options):
    return nw.Graph.from_edges(*np.random.default_rng(seed).integers(nodes, size=(2, edges)), nodes, **options)


def with_scrambled_test_labels(data):
    labels, test = data.labels.copy(), data.splits[0].test
    labels[test] = np.random.default_rng(1).permutation(labels[test])
    return replace(data, labels=labels)


def tables(nodes=240, labelled=1.0, seed=0):
    """`communities` as a user's two tables."""
    data = communities(nodes, signal=1.5, seed=seed)
    ids = np.array([f"n{number}" for number in range(nodes)])
    kinds = pd.Series(np.array(["ant", "bee", "cow"])[data.labels]).where(np.arange(nodes) < labelled * nodes)
    colours = np.random.default_rng(seed).choice(["red", "blue"], nodes)
    table = pd.DataFrame(
        {"id": ids, "x": data.features[:, 0], "y": data.features[:, 1], "colour": colours, "kind": kinds}
    )
    once = data.graph.indices < data.graph.destinations
    return table, pd.DataFrame({"source": ids[data.graph.indices[once]], "target": ids[data.graph.destinations[once]]})


def write_tables(folder, nodes, edges):
    """Write the tables, and return the data arguments of a command."""
    nodes.to_csv(folder / "nodes.csv", index=False)
    edges.to_csv(folder / "edges.csv", index=False)
    return [folder / "nodes.csv", "--edges", folder / "edges.csv", "--label", "kind"]


def probabilities(table):
    return table.filter(regex="^p_").to_numpy()


def timeless(record):
    """A JSON record without its measured times."""
    if isinstance(record, dict):
        return {key: timeless(value) for key, value in record.items() if key != "seconds"}
    return [timeless(each) for each in record] if isinstance(record, list | tuple) else record


def assert_same_fit(first, second):
    (record, arrays), (other_record, other_arrays) = first.predictor.state(), second.predictor.state()
    assert (timeless(record), first.predictor.choices) == (timeless(other_record), second.predictor.choices)
    assert arrays.keys() == other_arrays.keys()
    for name in arrays:
        np.testing.assert_array_equal(arrays[name], other_arrays[name], err_msg=name)
    pd.testing.assert_frame_equal(first.predict(), second.predict(), check_exact=True)


def command(*arguments):
    return [sys.executable, "-m", "nodewise", *map(str, arguments)]


def run_in_new_process(*arguments):
    return subprocess.run(command(*arguments), capture_output=True, text=True, check=False)


class Cli:
    """Runs the program in this process, which saves importing PyTorch again."""

    def __init__(self, capsys, monkeypatch):
        self.capsys, self.monkeypatch = capsys, monkeypatch

    def __call__(self, *arguments, status=0):
        from nodewise.cli import main

        self.monkeypatch.setattr(sys, "argv", ["nodewise", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        captured = self.capsys.readouterr()
        assert stopped.value.code == status, captured.err
        return captured
