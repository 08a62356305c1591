"""Estimates the memory that a job needs, so that it can be planned to fit, or refused before it starts.

Only private memory counts. The system drops and rereads the pages of a mapped store as it needs to.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from nodewise import ranks
from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.kernels import devices
from nodewise.nn import Shape
from nodewise.pipeline.preparation import only_scales
from nodewise.recipes import Recipe

GIB = 2**30

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_LIBRARIES = GIB // 2
_COPIES_OF_WEIGHTS = 5  # The weights, their gradient, two moments, and the best so far.
_COPIES_OF_FEATURES = 5  # The data's, the two batches', and one after dropout and one aggregated.
_BYTES_PER_ENTRY = 110  # The graph, and each batch's looped, normalised and transposed forms.
_BYTES_PER_NODE = 120  # Ids, labels, offsets, degrees and the sampler's places.
_PROPAGATION_BUFFERS = 6  # Of nodes × classes.
_BATCHES_HELD = 2  # One trains while the next is sampled.


def graph_bytes(graph: Graph, blockwise: bool = False) -> int:
    """What any job on this graph takes, with the libraries: on all its edges at once, or on a block at a time."""
    if not blockwise:
        return _LIBRARIES + entries_read(graph) * _BYTES_PER_ENTRY
    held = sum(map(_private_bytes, (graph.indices, graph.weights, graph.edge_features)))
    if graph.directed and _private_bytes(graph.indices):  # Making its reverse and undirected forms; a store has them.
        held += graph.num_entries * (80 if graph.weighted else 45)
    return _LIBRARIES + held + graph.num_nodes * _BYTES_PER_NODE + _block_entries(graph) * _BYTES_PER_ENTRY // 2


def propagation_bytes(graph: Graph, classes: int) -> int:
    return graph_bytes(graph, graph.is_large) + _PROPAGATION_BUFFERS * 4 * graph.num_nodes * classes


def table_bytes(graph: Graph, features: Any, added_columns: int) -> int:
    """The peak of a model that reads one row for each node: the features, and this many dense columns beside them."""
    by_cell = 28 if hasattr(features, "nnz") else 10  # Beside sparse features the table is sparse, and is copied.
    edges = graph_bytes(graph, blockwise=not added_columns)
    return edges + 3 * _stored_bytes(features) + graph.num_nodes * added_columns * by_cell


@dataclass(frozen=True)
class NetworkMemory:
    """Rough peaks of the whole process, in bytes, for each way to run one network."""

    recipe: Recipe
    shape: Shape
    graph: Graph
    features: Any
    precision: str
    labels: int
    """How many nodes it trains on."""

    def full_batch(self, recomputed: bool = False) -> int:
        """Recomputation keeps each run of layers' input, and the rest for one run at a time."""
        layers = self.recipe.model.layers
        run = math.isqrt(layers)
        share = (run + math.ceil(layers / run) / 2) / layers if recomputed else 1
        return self._whole_graph(min(share, 1) * self.recipe.consistency.passes)

    def sampled(self, blockwise: bool) -> int:
        """Its peak is in the exact inference, with the batches' memory still held."""
        return self._batch() + (self._in_blocks() if blockwise else self._whole_graph(0))

    @property
    def _widths(self) -> list[int]:
        model = self.recipe.model
        return [model.width * model.heads] * model.hidden_layers + [self.shape.classes]

    @property
    def _sizes(self) -> list[int]:
        return [self.shape.inputs, *filter(None, [self.recipe.model.encoder]), *self._widths]

    @property
    def _cell(self) -> int:
        return 2 if self.precision == "bfloat16" else 4

    @property
    def _context_share(self) -> float:
        """CS-GNN's attention is this share of each layer's input width."""
        return (self.recipe.model.kind == "cs-gnn") * self.shape.feature_smoothness**0.5 * (1 + self.graph.directed)

    def _weights(self) -> int:
        count = sum(inputs * outputs for inputs, outputs in pairwise(self._sizes))
        count *= 1 + self.graph.directed + self.recipe.model.skip
        count += int(2 * self._context_share * sum(size**2 for size in self._sizes[:-2]))
        return 4 * _COPIES_OF_WEIGHTS * count

    def _activations(self, nodes: float, entries: float, kept_share: float) -> float:
        """Of a pass over these, of whose layers this share is kept for the gradient."""
        model, shape, widths = self.recipe.model, self.shape, self._widths
        attentive = model.kind in ("gat", "cs-gnn")
        kept = sum(widths) * (2 if attentive or model.aggregator == "max" else 1.5)
        kept += 3 * self._context_share * sum(self._sizes[:-2])
        by_node = max(kept_share * kept + max(widths), 3 * max(widths)) * self._cell
        by_edge = 4 * (3 * model.heads + model.edge_width + shape.edge_inputs)
        return nodes * by_node + entries * (
            16 * shape.edge_inputs + attentive * max(kept_share * model.layers, 1) * by_edge
        )

    def _outputs(self, label_copies: int) -> int:
        return self.graph.num_nodes * 4 * self.shape.classes * (3 + label_copies * bool(self.recipe.label_input.rate))

    def _whole_graph(self, kept_share: float) -> int:
        graph = self.graph
        edges = graph_bytes(graph, blockwise=self.recipe.model.kind == "mlp" and graph.is_large)
        working = self._activations(graph.num_nodes, entries_read(graph), kept_share) + self._outputs(5)
        return int(edges + self._weights() + _COPIES_OF_FEATURES * _stored_bytes(self.features) + working)

    def _in_blocks(self) -> int:
        """A layer holds its input, that input laid out, and its output."""
        graph, sparse = self.graph, hasattr(self.features, "nnz")
        first = 0 if sparse else self.shape.inputs * self._cell * graph.num_nodes
        layers = max(self._activations(graph.num_nodes, _block_entries(graph), 0), first * 1.5, self._outputs(0))
        layers += 2 * self._context_share * max(self._sizes[:-1]) * self._cell * graph.num_nodes
        if self.recipe.correct_and_smooth.enabled:
            layers = max(layers, 2 * _PROPAGATION_BUFFERS * 4 * self.shape.classes * graph.num_nodes)
        copied = sparse or not only_scales(self.recipe, graph)
        features = 3 * _stored_bytes(self.features) if copied else _private_bytes(self.features)
        labels, added = self._outputs(2) - self._outputs(0), self.recipe.features
        # The layer-wise samplers, and the features that come from the graph, work on the whole matrix.
        whole = self.recipe.sampler.kind != "neighbor" or added.spectral or added.deepwalk or added.topology
        return int(graph_bytes(graph, blockwise=not whole) + self._weights() + features + layers + labels)

    def _batch(self) -> int:
        nodes = batch_nodes(self.recipe, self.graph, self.labels)
        rows = _COPIES_OF_FEATURES * _stored_bytes(self.features) / max(1, self.graph.num_nodes)
        entries = sum(nodes[1:]) * self.recipe.sampler.fanout * (1 + self.graph.directed)
        hidden = self._activations(
            float(np.mean(nodes[1:] or nodes)), entries / len(nodes), self.recipe.consistency.passes
        )
        return int(nodes[0] * rows + hidden + _BATCHES_HELD * entries * _BYTES_PER_ENTRY / 2)


def batch_nodes(recipe: Recipe, graph: Graph, labels: int) -> list[float]:
    """About how many nodes a sampled batch has at each hop, from the input to the targets."""
    sampler, count = recipe.sampler, graph.num_nodes
    nodes = [float(min(labels, labels / sampler.batches if sampler.batches else sampler.batch_size))]
    fanout = min(sampler.fanout, graph.num_entries / count) * (1 + graph.directed)
    for _ in range(recipe.hops):
        drawn = nodes[0] * fanout if sampler.kind == "neighbor" else sampler.layer_size
        nodes.insert(0, nodes[0] + (count - nodes[0]) * -math.expm1(-drawn / count))
    return nodes


def entries_read(graph: Graph) -> int:
    return graph.num_entries * (1 + graph.directed)


def _block_entries(graph: Graph) -> int:
    return entries_read(graph) // len(graph.row_ranges())


def _stored_bytes(features: Any) -> int:
    return getattr(features, "nnz", 0) * 16 or math.prod(features.shape) * 4


def _private_bytes(array: Any) -> int:
    """0 for a view of a mapped file."""
    base = array = getattr(array, "source", array)
    while isinstance(base, np.ndarray) and not isinstance(base, np.memmap):
        base = base.base
    return 0 if array is None or isinstance(base, np.memmap) else array.nbytes


def limit(limit_gib: float, device: torch.device = devices.CPU) -> int:
    """In bytes, for each process: the limit or, if that is 0, its share of what its machine has, and of a GPU."""
    team = ranks.current()
    on_gpu = math.inf if device == devices.CPU else torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved()
    return int(team.least(limit_gib * GIB or min(on_gpu, _machine_bytes(team.local_size))))


def check(needed: int, limit_gib: float, device: torch.device = devices.CPU) -> None:
    """Refuse a job that needs more than `limit`."""
    if needed > (most := limit(limit_gib, device)):
        source = "--memory allows" if limit_gib else "this machine has" + " for its GPU" * (device != devices.CPU)
        raise InputError(
            f"Training needs about {round(needed / GIB, 2):,} GiB of memory, "
            f"and {source} {round(most / GIB, 2):,} GiB. "
            "Make the model smaller (--set model.width=64, --set model.layers=2), let it sample "
            "(--set sampler.kind=auto), use --precision bfloat16, or train from a store (nodewise prepare)."
        )


def _machine_bytes(processes: int) -> int:
    container = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    total = min(psutil.virtual_memory().total, int(container) if container.isdigit() else math.inf) // processes
    own = psutil.Process().rlimit(psutil.RLIMIT_DATA)[0] if psutil.LINUX else -1  # As `ulimit -d` sets it.
    return int(min(total, own) if own > 0 else total)
