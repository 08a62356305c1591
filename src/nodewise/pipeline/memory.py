"""Estimates the memory that training needs, so that a job that can't fit is refused before it starts."""

from itertools import pairwise
from pathlib import Path

import psutil

from nodewise.dataset import Matrix
from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.nn import Shape
from nodewise.recipes import Recipe

GIB = 2**30

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_LIBRARIES = GIB // 2
_COPIES_OF_WEIGHTS = 5  # The weights, their gradient, two moments, and the best so far.
_COPIES_OF_FEATURES = 5  # The data's, the two batches', and one after dropout and one aggregated.
_BYTES_PER_ENTRY = 110  # The graph, and each batch's looped, normalised and transposed forms.


def graph_bytes(graph: Graph) -> int:
    """What any job on this graph takes, with the libraries."""
    return _LIBRARIES + graph.num_entries * (1 + graph.directed) * _BYTES_PER_ENTRY


def estimate(recipe: Recipe, shape: Shape, graph: Graph, features: Matrix, precision: str) -> int:
    """Roughly the peak of the whole process, in bytes."""
    model = recipe.model
    widths = [model.width * model.heads] * model.hidden_layers + [shape.classes]
    sizes = [shape.inputs, *filter(None, [model.encoder]), *widths]
    weights = sum(inputs * outputs for inputs, outputs in pairwise(sizes)) * ((1 + graph.directed) + model.skip)
    attentive = model.kind in ("gat", "cs-gnn")
    kept = sum(widths) * (2 if attentive or model.aggregator == "max" else 1.5)
    if model.kind == "cs-gnn":
        share = shape.feature_smoothness**0.5 * (1 + graph.directed)
        kept += 3 * share * sum(sizes[:-2])
        weights += int(2 * share * sum(size**2 for size in sizes[:-2]))
    # Sampled training keeps little; its peak is then the exact inference, which holds one layer at a time.
    passes = (recipe.consistency.samples if recipe.consistency.weight else 1) * (recipe.sampler.kind == "full")
    by_node = max(passes * kept + max(widths), 3 * max(widths)) * (2 if precision == "bfloat16" else 4)
    by_node += 4 * shape.classes * (8 if recipe.label_input.rate else 3)
    by_entry = 16 * shape.edge_inputs
    by_entry += attentive * max(passes * model.layers, 1) * 4 * (3 * model.heads + model.edge_width + shape.edge_inputs)
    stored = _stored_bytes(features)
    working = graph.num_nodes * by_node + graph.num_entries * (1 + graph.directed) * by_entry
    return int(graph_bytes(graph) + 4 * _COPIES_OF_WEIGHTS * weights + _COPIES_OF_FEATURES * stored + working)


def table_bytes(graph: Graph, features: Matrix, added_columns: int) -> int:
    """The peak of a model that reads one row for each node: the features, and this many dense columns beside them."""
    by_cell = 28 if hasattr(features, "nnz") else 10  # Beside sparse features the table is sparse, and is copied.
    return graph_bytes(graph) + 3 * _stored_bytes(features) + graph.num_nodes * added_columns * by_cell


def _stored_bytes(features: Matrix) -> int:
    return getattr(features, "nnz", 0) * 16 or features.size * 4


def limit(limit_gib: float) -> int:
    """In bytes: the limit or, if that is 0, what this machine has."""
    return int(limit_gib * GIB) or _machine_bytes()


def check(needed: int, limit_gib: float) -> None:
    """Refuse a job that needs more than the limit or, if that is 0, more than this machine has."""
    if needed > (most := limit(limit_gib)):
        source = "--memory allows" if limit_gib else "this machine has"
        raise InputError(
            f"Training needs about {needed / GIB:,.1f} GiB of memory, and {source} {most / GIB:,.1f} GiB. "
            "Make the model smaller (--set model.width=64, --set model.layers=2), train on sampled batches "
            "(--set sampler.kind=neighbor), or use --precision bfloat16."
        )


def _machine_bytes() -> int:
    container = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    total = psutil.virtual_memory().total
    return min(total, int(container)) if container.isdigit() else total
