"""What users would otherwise run, for everything but an epoch: pandas, SciPy, PyTorch Geometric, DGL and gensim.

As a script, `baselines.py COMMAND FOLDER` stands for a command on the two CSV files in that folder.
"""

import io
import sys
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

FIT_EPOCHS = 30


def read_tables(folder):
    """The merged graph, standardised features, class numbers and the table."""
    nodes, edges = pd.read_csv(folder / "nodes.csv"), pd.read_csv(folder / "edges.csv")
    numbers, count = pd.Series(np.arange(len(nodes)), index=nodes["id"]), len(nodes)
    ends = tuple(edges[end].map(numbers).to_numpy() for end in ("source", "target"))
    matrix = sp.csr_array((np.ones(len(edges), bool), ends), shape=(count, count))
    values = nodes.drop(columns=["id", "label", "split"])
    features = ((values - values.mean()) / values.std()).to_numpy(np.float32)
    return matrix + matrix.T, features, pd.factorize(nodes["label"], sort=True)[0], nodes


def edge_index(matrix):
    import torch

    return torch.tensor(np.stack(matrix.nonzero())).long()


def diagnose(matrix, features, labels):
    """The two smoothness figures, the histograms of the information gain, the class matrix and the components."""
    import torch
    from scipy.sparse.csgraph import connected_components
    from torch_geometric.utils import homophily, scatter

    edges, x, y = edge_index(matrix), torch.tensor(features), torch.tensor(labels)
    x = (x - x.amin(0)) / (x.amax(0) - x.amin(0))
    sent, degrees = x[edges[0]], torch.bincount(edges[1], minlength=len(x)).float()
    both = torch.cat([x, scatter(sent, edges[1], 0, len(x), "mean")], 1)
    histograms = [torch.histogram(column, 33, range=(0, 1), weight=degrees) for column in both.T]
    classes = torch.bincount(y[edges[0]] * (y.max() + 1) + y[edges[1]])
    return (sent - x[edges[1]]).square().mean(), homophily(edges, y), histograms, classes, connected_components(matrix)


def wavelet(matrix, node, cap, grid):
    """GraphWave on one node's two-hop neighbourhood, with nodewise's cap and series."""
    from scipy.special import ive

    members, frontier = {node: None}, [node]
    for _ in range(2):
        rows = [matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]][:cap].tolist() for row in frontier]
        known = len(members)
        for other in chain.from_iterable(zip_longest(*rows, fillvalue=node)):
            if len(members) == cap:
                break
            members[other] = None
        frontier = list(members)[known:] * (len(members) < cap)
    local = matrix[list(members)][:, list(members)]
    scales = sp.diags_array(np.maximum(local.sum(axis=1), 1) ** -0.5)
    normalised, terms = scales @ local @ scales, [np.eye(1, len(members))[0]]
    terms.append(normalised @ terms[0])
    while len(terms) < 7:
        terms.append(2 * (normalised @ terms[-1]) - terms[-2])
    heat = 2 * ive(np.arange(7), 0.5) @ terms - ive(0, 0.5) * terms[0]
    return np.exp(1j * np.outer(grid, heat)).mean(axis=1)


def deepwalk(graph, walks):
    """DGL's walks and gensim's skip-gram, on every core."""
    import dgl
    import torch
    from gensim.models import Word2Vec

    starts = torch.tensor(np.flatnonzero(graph.in_degree)).repeat(walks)
    paths = dgl.sampling.random_walk(dgl_graph(graph), starts, length=39)[0].tolist()
    return Word2Vec(paths, vector_size=128, sg=1, sample=0, min_count=1, epochs=1, workers=torch.get_num_threads())


def dgl_graph(graph):
    import dgl

    made = dgl.graph(tuple(edge_index(graph.to_scipy())), num_nodes=graph.num_nodes)
    made.create_formats_()
    return made


def layer_blocks(matrix, chances, nodes, layers, size, generator):
    """FastGCN's blocks or, without fixed `chances`, LADIES's, by slicing a SciPy matrix as their authors do."""
    blocks = []
    for _ in range(layers):
        rows = matrix[nodes]
        shares = (rows**2).sum(axis=0, dtype=np.float64) if chances is None else chances
        shares = shares / shares.sum()
        drawn = generator.choice(len(shares), min(size, np.count_nonzero(shares)), chances is not None, shares)
        nodes = np.unique(np.concatenate([drawn, nodes]))
        block = rows[:, nodes] @ sp.diags_array(1 / shares[nodes])
        blocks.append(block if chances is not None else sp.diags_array(1 / block.sum(axis=1)) @ block)
    return blocks


def spreading_arguments(graph):
    """PyTorch Geometric's faster form, CSR. Without weights it would normalise again."""
    import torch

    matrix = graph.normalized("symmetric")
    indptr, sources, weights = map(torch.tensor, (matrix.indptr, matrix.indices, matrix.values))
    csr = torch.sparse_csr_tensor(indptr.int(), sources, weights, (graph.num_nodes,) * 2)
    return {"edge_index": csr, "edge_weight": weights}


def label_propagation(task, form):
    import torch
    from torch_geometric.nn import LabelPropagation

    start = torch.tensor(task.train.as_rows(task.graph.num_nodes, task.num_classes).toarray()).float()
    return LabelPropagation(50, 0.9)(start, **form)


def trees(task, recipe, rounds):
    """LightGBM, with the recipe's trees, on SciPy's means of the features and labels over each hop."""
    import lightgbm

    step, settings = task.graph.normalized("row").to_scipy(), recipe.trees
    known = task.train.as_rows(task.graph.num_nodes, task.num_classes).toarray()
    columns, spread = [task.features], np.hstack([task.features, known], dtype=np.float32)
    for _ in range(settings.hops):
        columns.append(spread := step @ spread)
    table = np.hstack(columns)
    options = {"objective": "multiclass", "num_class": task.num_classes, "verbose": -1, "num_leaves": settings.leaves}
    options |= {"feature_fraction": 1 - settings.column_dropout, "min_data_in_leaf": settings.leaf_size}
    booster = lightgbm.train(options, lightgbm.Dataset(table[task.train.nodes], task.train.values), rounds)
    return booster.predict(table[task.valid.nodes])


def prediction_table(fitted, ids, rows=slice(None)):
    shares = fitted.logits().softmax(1).numpy()[rows]
    table = pd.DataFrame(shares).add_prefix("p_")
    return table.assign(id=ids[rows], prediction=shares.argmax(1), confidence=shares.max(1))


def plots(count):
    """As many bare Matplotlib plots as a report has."""
    from matplotlib.figure import Figure

    for _ in range(count):
        figure = Figure((4.2, 2.9), layout="constrained")
        figure.add_subplot().plot(np.arange(30))
        figure.savefig(io.StringIO(), format="svg")


def _gcn(matrix, features, labels, train):
    import peers
    import torch

    from nodewise.recipes import Recipe

    edges, tensors = (*edge_index(matrix), None), map(torch.tensor, (features, labels, train))
    return peers.Trainer("pyg-csr", Recipe.load("gcn"), edges, False, *tensors, int(labels.max()) + 1)


def _fit(folder):
    import torch

    matrix, features, labels, nodes = read_tables(folder)
    inputs = matrix, features, labels, np.flatnonzero(nodes["split"] == "train")
    fitted = _gcn(*inputs)
    for _ in range(FIT_EPOCHS):
        fitted.step()
        fitted.logits()
    torch.save((inputs, nodes["id"].to_numpy(), fitted.network.state_dict()), folder / "peer.pt")
    prediction_table(fitted, nodes["id"].to_numpy()).to_csv(folder / "peer.csv")


def _predict(folder):
    import torch

    inputs, ids, weights = torch.load(folder / "peer.pt", weights_only=False)
    fitted = _gcn(*inputs)
    fitted.network.load_state_dict(weights)
    prediction_table(fitted, ids).to_csv(folder / "peer.csv")


def _prepare(folder):
    import torch

    torch.save(read_tables(folder)[:3], folder / "peer-store.pt")


if __name__ == "__main__":
    commands = {"fit": _fit, "predict": _predict, "prepare": _prepare}
    commands["diagnose"] = lambda folder: diagnose(*read_tables(folder)[:3])
    commands[sys.argv[1]](Path(sys.argv[2]))
