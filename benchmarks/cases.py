"""The benchmark's rows for every job but an epoch. `CASES` lists them all."""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

import baselines
import numpy as np
import pandas as pd
import peers
import torch
from epoch_cases import EPOCH_CASES
from timing import SIZES, Case, Workload, command, epoch_of, evaluate, fastest, process
from torch_geometric.nn import CorrectAndSmooth

import nodewise as nw
from nodewise.features import deepwalk, topology
from nodewise.pipeline import Job, make_predictor

_BATCH, _LAYER, _WALKS = 512, 1024, 2


_SAMPLED = {"label_input.rate": 0, "sampler.kind": "neighbor", "training.precision": "float32"}


def _sampled_epoch(work):
    recipe, task = nw.Recipe.load("sage").set(_SAMPLED).for_epochs(3), replace(work.task, valid=work.task.valid[:0])
    return epoch_of(partial(make_predictor(recipe).fit, task, Job()))


def _sampled_command(kind, work):
    options = "--set", f"sampler.kind={kind}", "--set", "label_input.rate=0", "--epochs", 2
    return epoch_of(partial(evaluate, work, "sage", *options))


def _peer_sampled_epoch(work):
    return min(np.diff(peers.sampled_epochs(work.task, nw.Recipe.load("sage").set(_SAMPLED).for_epochs(2))))


def _over_batches(work, sample):
    nodes = np.random.default_rng(0).permutation(work.task.train.nodes)
    return fastest(lambda: [sample(batch) and None for batch in np.array_split(nodes, len(nodes) // _BATCH)])


def _sampling(kind, size, work):
    sampler = kind(work.data.graph, size)
    return _over_batches(work, lambda batch: sampler.sample(batch, 3, int(batch[0])))


def _dgl_sampling(work):
    import dgl

    sampler, graph = dgl.dataloading.NeighborSampler([10] * 3), baselines.dgl_graph(work.data.graph)
    return _over_batches(work, lambda batch: sampler.sample_blocks(graph, torch.from_numpy(batch)))


def _scipy_sampling(fixed, work):
    matrix, generator = work.data.graph.with_self_loops.normalized().to_scipy().copy(), np.random.default_rng(0)
    chances = (matrix**2).sum(axis=0, dtype=np.float64) if fixed else None
    return _over_batches(work, lambda batch: baselines.layer_blocks(matrix, chances, batch, 3, _LAYER, generator))


def _scipy_topology(work):
    """Timed on a sample of the nodes."""
    matrix, nodes = work.data.graph.to_scipy().astype(np.float64), range(100)
    seconds = fastest(lambda: [baselines.wavelet(matrix, node, topology.DEFAULT_CAP, topology.GRID) for node in nodes])
    return seconds * work.spec.nodes / len(nodes)


def _guesses(work):
    return np.random.default_rng(0).dirichlet(np.ones(work.spec.classes), work.spec.nodes).astype(np.float32)


def _peer_correction(work):
    form, stages = baselines.spreading_arguments(work.data.graph), CorrectAndSmooth(50, 0.8, 50, 0.8)
    base, nodes, labels = map(torch.tensor, (_guesses(work), *_known(work)))
    return fastest(lambda: stages.smooth(stages.correct(base, labels, nodes, **form), labels, nodes, **form))


def _known(work):
    return work.task.train.nodes, work.task.train.values


_SEARCH, _SEARCH_EPOCHS, _ROUNDS = {"search.candidates": 6}, 12, 10


def _auto(work):
    result = nw.evaluate(work.data, runs=1, epochs=_SEARCH_EPOCHS, settings=_SEARCH, precision="float32").runs[0]
    pd.to_pickle(result.leaderboard.entries, work.root / "candidates")


def _peer_auto(work):
    """The candidates that `auto` tried, for as many epochs, with no choice, calibration or ensemble."""
    form = baselines.spreading_arguments(work.data.graph)
    for entry in pd.read_pickle(work.root / "candidates"):
        if entry.recipe.model.kind == "label-propagation":
            for _ in range(9):  # The settings that it is tuned over.
                baselines.label_propagation(work.task, form)
        elif entry.recipe.model.kind == "trees":
            baselines.trees(work.task, entry.recipe, entry.epochs)
        else:
            peers.epochs("dgl", work.task, entry.recipe.set({"training.epochs": entry.epochs}))


def _new_nodes(work):
    folder = work.folder()
    model = nw.fit(
        nw.load(folder / "nodes.csv", edges=folder / "edges.csv", label="label", split="split"),
        "gcn",
        epochs=1,
        precision="float32",
    )
    old = pd.read_csv(folder / "nodes.csv", nrows=10).drop(columns=["label", "split"])
    nodes = old.assign(id=old["id"] + "-new")
    return fastest(model.predict, nodes, pd.DataFrame({"source": nodes["id"], "target": old["id"]}))


def _peer_new_nodes(work):
    """It builds the graph again, and computes every node."""
    recipe = nw.Recipe.load("gcn")
    return fastest(
        lambda: baselines.prediction_table(peers.trainer("dgl", work.task, recipe), work.data.ids, slice(10))
    )


def _saving(work):
    with patch("nodewise.report.Page.write", lambda _, path: path.touch()), patch.object(nw.diagnostics, "describe"):
        return fastest(work.model.save, work.root / work.size)


def _peer_save(work):
    fitted = work.peer_model
    torch.save((fitted.x, fitted.directions[0].index, fitted.network.state_dict()), work.root / f"{work.size}.pt")
    baselines.prediction_table(fitted, work.data.ids).to_csv(work.root / "peer.csv")


def _peer_saving(work):
    _ = work.peer_model
    return fastest(_peer_save, work)


def _loading(work):
    work.model.save(work.root / work.size)
    return fastest(nw.Model.load, work.root / work.size)


def _peer_loading(work):
    _peer_save(work)

    def load():
        x, edges, weights = torch.load(work.root / f"{work.size}.pt")
        nodes, labels = torch.tensor(work.task.train.nodes), torch.tensor(work.data.labels)
        fitted = peers.Trainer("dgl", recipe, (*edges, None), False, x, labels, nodes, work.spec.classes)
        fitted.network.load_state_dict(weights)

    recipe = nw.Recipe.load("gcn")
    return fastest(load)


def _peer_report(work):
    data, count = work.data, work.model._repr_html_().count("<svg")
    return fastest(
        lambda: (baselines.diagnose(data.graph.to_scipy(), data.features, data.labels), baselines.plots(count))
    )


def _read(work):
    folder = work.folder()
    return fastest(nw.load, folder / "nodes.csv", edges=folder / "edges.csv", label="label", split="split")


def _longer(spec):
    return replace(spec, nodes=spec.nodes * 6, edges=spec.edges * 8, features=4)


def _fit(work, recipe, **options):
    return fastest(nw.evaluate, work.data, recipe, runs=1, **options)


def _sampler_case(title, kind, sampler, size, peer):
    return Case(f"Sampling: {title}", partial(_sampling, sampler, size), partial(_sampled_command, kind), peer)


def _prepare(work):
    return command("prepare", *work.files(), "--out", work.folder() / "store")


_PANDAS = {"pandas": lambda w: fastest(baselines.read_tables, w.folder())}
OTHER_CASES = [
    Case("Reading: many columns", _read, _prepare, _PANDAS),
    Case("Reading: many rows", _read, _prepare, _PANDAS, _longer),
    Case(
        "Diagnosis",
        lambda w: fastest(lambda: nw.diagnose(replace(w.data, graph=w.data.graph.view()))),
        lambda w: command("diagnose", *w.files(False)),
        {"pyg": lambda w: fastest(baselines.diagnose, w.data.graph.to_scipy(), w.data.features, w.data.labels)},
    ),
    Case(
        "Topology features",
        lambda w: fastest(topology.topology_features, w.data.graph),
        lambda w: evaluate(w, "graphwave", "--epochs", 1),
        {"scipy": _scipy_topology},
    ),
    Case(
        "DeepWalk",
        lambda w: fastest(deepwalk.deepwalk_features, w.data.graph, walks=_WALKS),
        lambda w: evaluate(w, "deepwalk", "--epochs", 1),
        {"gensim": lambda w: fastest(baselines.deepwalk, w.data.graph, _WALKS)},
        lambda spec: spec.scaled(0.25),
    ),
    _sampler_case("neighbours", "neighbor", nw.sampling.NeighborSampler, 10, {"dgl": _dgl_sampling}),
    _sampler_case("FastGCN", "fastgcn", nw.sampling.FastGCNSampler, _LAYER, {"scipy": partial(_scipy_sampling, True)}),
    _sampler_case("LADIES", "ladies", nw.sampling.LadiesSampler, _LAYER, {"scipy": partial(_scipy_sampling, False)}),
    Case("Sampled epoch", _sampled_epoch, partial(_sampled_command, "neighbor"), {"dgl": _peer_sampled_epoch}),
    Case(
        "Label propagation",
        lambda w: fastest(nw.label_propagation, w.data.graph, *_known(w), clip=True),
        lambda w: evaluate(w, "label-propagation", "--set", "propagation.alpha=0.9"),
        {
            "pyg-csr": lambda w: fastest(
                baselines.label_propagation, w.task, baselines.spreading_arguments(w.data.graph)
            )
        },
    ),
    Case(
        "Correct & Smooth",
        lambda w: fastest(nw.correct_and_smooth, w.data.graph, _guesses(w), *_known(w)),
        lambda w: evaluate(w, "logistic", "--epochs", 1, "--set", "correct_and_smooth.enabled=true"),
        {"pyg-csr": _peer_correction},
    ),
    Case(
        "Trees",
        partial(_fit, recipe="trees", epochs=_ROUNDS),
        lambda w: evaluate(w, "trees", "--epochs", _ROUNDS),
        {"lightgbm": lambda w: fastest(baselines.trees, w.task, nw.Recipe.load("trees"), _ROUNDS)},
        shared_call="LightGBM",
    ),
    Case(
        "auto, six candidates",
        partial(fastest, _auto),
        lambda w: evaluate(w, "auto", "--epochs", _SEARCH_EPOCHS, "--set", "search.candidates=6"),
        {"dgl": partial(fastest, _peer_auto)},
    ),
    Case(
        "Predicting",
        lambda w: fastest(w.model.predict),
        None,
        {"dgl": lambda w: fastest(baselines.prediction_table, w.peer_model, w.data.ids)},
    ),
    Case("Predicting ten new nodes", _new_nodes, None, {"dgl": _peer_new_nodes}),
    Case("Saving, less the report", _saving, None, {"dgl": _peer_saving}),
    Case("Loading", _loading, None, {"dgl": _peer_loading}),
    Case(
        "Report",
        lambda w: fastest(w.model._repr_html_),
        lambda w: command("diagnose", *w.files(False), "--out", w.root / "report.html"),
        {"matplotlib": _peer_report},
        shared_call="Matplotlib",
    ),
]


def _whole_command(name, arguments, peer="pyg-csr"):
    return Case(
        f"Whole command: {name}",
        None,
        lambda w: process("-m", "nodewise", name, *arguments(w)),
        {peer: lambda w: process(baselines.__file__, name, w.folder())},
        comparable=True,
    )


def _fit_arguments(work):
    options = "--recipe", "gcn", "--epochs", baselines.FIT_EPOCHS, "--precision", "float32"
    return *work.files(), *options, "--out", work.folder() / "result"


COMMAND_CASES = [
    Case(
        "Whole command: --help",
        None,
        lambda _: process("-m", "nodewise", "--help"),
        {"import torch": lambda _: process("-c", "import torch")},
        comparable=True,
    ),
    _whole_command("diagnose", Workload.files, "pyg"),
    _whole_command("prepare", lambda w: (*w.files(), "--out", w.folder() / "store"), "pandas"),
    _whole_command("fit", _fit_arguments),
    _whole_command("predict", lambda w: (w.folder() / "result", "--out", w.folder() / "again.csv")),
]
CASES = {case.name: case for case in (*EPOCH_CASES, *OTHER_CASES, *COMMAND_CASES)}


def warm_up(root):
    """Load the kernels and the lazy imports once. On one thread, since a fork loses the others."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    work = Workload("small", SIZES["small"], root)
    for recipe in "gcn", "gat":
        nw.evaluate(work.data, recipe, runs=1, epochs=1)
    torch.optim.Adam([torch.zeros(1)])
    torch.set_num_threads(threads)
