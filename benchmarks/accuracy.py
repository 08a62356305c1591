"""Measures the scores in docs/results.md, and prints them as Markdown tables.

usage: accuracy.py citation | arxiv | families GRAPH... | tricks GRAPH... | precision GRAPH...
NODEWISE_DATA names the folder of graphs. A GRAPH is the name of a file in its npz/ folder.
"""

import os
import sys
from pathlib import Path

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import nodewise as nw
from nodewise.evaluation.ablation import TRICKS

DATA = Path(os.environ["NODEWISE_DATA"])
SMALL_GRAPH = 5000

CITATION = [
    ("cora-gcn", {}),
    ("citeseer-gcn", {}),
    ("citeseer-gcn", {"loss.kind": "logistic"}),
    ("cora-gat", {}),
    ("citeseer-gat", {}),
    ("cora-mlp", {}),
]
FAMILIES = [
    *((name, {}) for name in ("label-propagation", "graphwave", "logistic", "mlp", "gcn", "sage", "gat", "cs-gnn")),
    ("cs-gnn", {"model.cut": False}),
    ("cs-gnn", {"model.smoothness_width": False}),
    ("cs-gnn", {"features.topology": True}),
]
# A small GAT with the cheap tricks on. Those are turned off in turn, and the others on.
TRICK_BASE = {
    "model": {"heads": 2, "width": 32, "layers": 3, "normalized": True, "residual": True},
    "dropout": {"edge": 0.1, "hidden": 0.5},
    "training": {"learning_rate": 0.01, "warmup": 10, "epochs": 200, "patience": 40},
}
TRICKS_ADDED = {
    "loss.kind": ["savage"],
    "label_input.reuse": [1],
    "flag.step": [0.01],
    "consistency.weight": [0.5],
    "correct_and_smooth.enabled": [True],
    "features.topology": [True],
    "features.deepwalk": [32],
    "training.plateau": [10],
    "sampler.kind": ["neighbor", "fastgcn", "ladies"],
}


def graph(name):
    return nw.load(DATA / "npz" / f"{name}.npz")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def title(recipe, settings):
    return " ".join([f"`{recipe}`", *(f"`{key}={str(value).lower()}`" for key, value in settings.items())])


def score(result):
    return f"{100 * result.test_mean:.2f} ± {100 * result.test_std:.2f}"


def citation():
    for recipe, settings in CITATION:
        result = nw.evaluate(graph(recipe.split("-")[0]), recipe, runs=20, settings=settings)
        row(title(recipe, settings), f"{result.parameters:,}", result.recipe.published, score(result))


def arxiv():
    data = nw.load(DATA / "ogbn-arxiv")
    for recipe, dtype in [
        ("arxiv-label-propagation", "auto"),
        *(("arxiv-labels-only", each) for each in ("float32", "bfloat16")),
    ]:
        result = nw.evaluate(data, recipe, runs=1, precision=dtype)
        row(f"`{recipe}`", result.precision, f"{100 * result.test_mean:.2f}", f"{result.runs[0].seconds:.0f} s")


def families(*names):
    for name in names:
        data = graph(name)
        for recipe, settings in FAMILIES:
            slow = data.graph.num_nodes >= SMALL_GRAPH or "model.smoothness_width" in settings
            result = nw.evaluate(data, recipe, runs=3 if slow else 10, split="70/10/20", settings=settings)
            row(name, title(recipe, settings), score(result), f"{len(result.runs)} runs")


def tricks(*names):
    recipe = nw.Recipe.load("gat").set(TRICK_BASE)
    vary = {
        key: [off] for key, off in TRICKS.items() if recipe.uses(key) and recipe.get(key) != off and "edge_" not in key
    }
    vary |= {key: vary.get(key, []) + values for key, values in TRICKS_ADDED.items()}
    for name in names:
        data = graph(name)
        result = nw.ablate(data, recipe, vary=vary, runs=5, metric="roc_auc" if len(data.classes) == 2 else "accuracy")
        row(name, "as it is", score(result.base), result.method)
        for variant in result.variants:
            row(name, f"`{variant.name}`", variant.test_difference, variant.verdict)


def precision(*names):
    for name in names:
        data = graph(name)
        options = {"runs": 5, "metric": "roc_auc" if len(data.classes) == 2 else "accuracy", "precision": "float32"}
        result = nw.ablate(data, "gcn", vary={"training.precision": ["bfloat16"]}, **options)
        row(name, score(result.base), result.variants[0].test_difference)


if __name__ == "__main__":
    commands = {function.__name__: function for function in (citation, arxiv, families, tricks, precision)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
