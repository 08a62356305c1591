"""Generated inputs. Classes are planted in the edges and the features, and degrees are heavy-tailed."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from nodewise.dataset import Dataset, Split
from nodewise.graph import Graph


@dataclass(frozen=True)
class Spec:
    nodes: int
    edges: int
    features: int
    classes: int
    density: float = 1
    """The share of the features that are not zero."""
    train_share: float = 0.4
    skew: float = 2
    """An end of an edge is the node of rank nodes · u^skew, for a uniform u."""
    directed: bool = False
    weighted: bool = False

    def scaled(self, share):
        return replace(self, nodes=max(200, round(self.nodes * share)), edges=max(400, round(self.edges * share)))


def dataset(spec):
    generator, count = np.random.default_rng(11), spec.nodes
    sources, targets = (count * generator.random((2, spec.edges)) ** spec.skew).astype(np.int64)
    alike = targets - targets % spec.classes + sources % spec.classes
    targets = np.where((generator.random(spec.edges) < 0.6) & (alike < count), alike, targets)
    number = generator.permutation(count)
    labels = np.argsort(number) % spec.classes
    weights = generator.uniform(0.2, 5, spec.edges) if spec.weighted else None
    graph = Graph.from_edges(number[sources], number[targets], count, weights, directed=spec.directed)
    if spec.density < 1:
        shape = count, spec.features
        features = sp.random_array(shape, density=spec.density, format="csr", dtype=np.float32, rng=generator)
    else:
        centres = 0.2 * generator.standard_normal((spec.classes, spec.features), np.float32)
        features = centres[labels] + generator.standard_normal((count, spec.features), np.float32)
    cuts = round(spec.train_share * count), round((spec.train_share + 0.18) * count)
    split = Split(*map(np.sort, np.split(generator.permutation(count), cuts)))
    return Dataset(graph, np.arange(count), features, labels, tuple(range(spec.classes)), (split,))


def task(spec):
    data = dataset(spec)
    return data.task(data.splits[0])


def write_tables(data, folder, with_features):
    """As a user's two CSV files, with text ids. Unless the features are columns there, they are `features.npy`."""
    import pyarrow as pa
    from pyarrow import csv

    graph, ids = data.graph, pa.array([f"user-{number * 7919:x}" for number in range(data.graph.num_nodes)])
    marks = np.empty(graph.num_nodes, object)
    for name, nodes in vars(data.splits[0]).items():
        marks[nodes] = name
    dense = data.features.toarray() if sp.issparse(data.features) else data.features
    nodes = {"id": ids, "label": data.labels, "split": marks}
    if with_features:
        nodes |= {f"f{index}": column.round(4) for index, column in enumerate(dense.T)}
    else:
        np.save(folder / "features.npy", dense)
    once = (graph.indices < graph.destinations) | graph.directed
    edges = {"source": ids.take(graph.indices[once]), "target": ids.take(graph.destinations[once])}
    edges |= {"weight": graph.weights[once]} if graph.weighted else {}
    for name, columns in ("nodes.csv", nodes), ("edges.csv", edges):
        csv.write_csv(pa.table(columns), folder / name, csv.WriteOptions(quoting_style="none"))
