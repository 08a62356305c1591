"""The iteration Z ← α S Z + (1 − α) Z⁰, and the checks on what goes into it."""

from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from nodewise.dataset import Labels
from nodewise.errors import InputError
from nodewise.graph import REORDER_FROM, Graph, Normalization
from nodewise.kernels import backends, devices, threads
from nodewise.kernels.memory import empty_like
from nodewise.kernels.rows import Rows

NORMALIZATIONS: tuple[Normalization, ...] = get_args(Normalization)
_ALIGNED_BELOW = 16


def diffuse(
    graph: Graph,
    start: np.ndarray,
    alpha: float,
    normalization: Normalization,
    steps: int,
    *,
    clip: bool = False,
    held: np.ndarray | None = None,
) -> np.ndarray:
    """Iterate from Z⁰ = `start`. The nodes in `held` keep their rows. `clip` caps every step but the last at 1."""
    graph = graph.undirected
    if graph.num_nodes < REORDER_FROM or graph.is_large:
        return _iterate(graph, normalization, start, alpha, steps, clip, held)
    local, order = graph.in_local_order
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    held = None if held is None else position[held]
    return _iterate(local, normalization, start.take(order, 0), alpha, steps, clip, held).take(position, 0)


@threads.using(spare_pytorch=True)
def _iterate(
    graph: Graph, kind: Normalization, start: np.ndarray, alpha: float, steps: int, clip: bool, held: np.ndarray | None
) -> np.ndarray:
    width = start.shape[1]
    if width < _ALIGNED_BELOW and not graph.is_large:  # Rows of a power of two lie in as few cache lines as they can.
        start = np.pad(start, ((0, 0), (0, 2 ** max(3, (width - 1).bit_length()) - width)))
    free, restart = np.ones(graph.num_nodes, bool), start * np.float32(1 - alpha)
    if held is not None:
        # A row with no edges and a full restart never changes, and costs nothing.
        restart[held], free[held] = start[held], False
    device = devices.current()
    base, weighted_sum = devices.upload(restart, device), backends.of(device).weighted_sum
    current, following = empty_like(base, *start.shape), empty_like(base, *start.shape)
    current.copy_(devices.upload(start, device))
    # A large graph's coefficients are worked out again at each step, a block at a time.
    kept = None if graph.is_large else list(_coefficients([(slice(None), graph)], kind, alpha, free))
    for step in range(steps):
        for rows, pattern, weights in kept or _coefficients(graph.row_blocks(), kind, alpha, free):
            weighted_sum(pattern, weights, current, base[rows], following[rows])
        current, following = following, current
        if clip and step < steps - 1:
            current.clamp_(0, 1)
    return current[:, :width].contiguous().cpu().numpy()


def _coefficients(
    blocks: Iterable[tuple[slice, Graph]], kind: Normalization, alpha: float, free: np.ndarray
) -> Iterator[tuple[slice, Rows, Tensor]]:
    """Each block's rows, and α S for those of them that are `free`."""
    device = devices.current()
    for rows, block in blocks:
        indptr, indices, weights = block.indptr, block.indices, block.normalized(kind).values * np.float32(alpha)
        if not free[rows].all():
            kept = np.repeat(free[rows], np.diff(indptr))
            indptr = np.append(0, np.cumsum(np.diff(indptr) * free[rows]))
            indices, weights = indices[kept], weights[kept]
        yield rows, Rows(indptr, indices, block.num_sources, device), devices.upload(weights[:, None], device)


def to_probabilities(scores: np.ndarray, multilabel: bool, fallback: np.ndarray) -> np.ndarray:
    """Clip at 0 and normalise the rows, in place. A row with no mass takes `fallback`.

    Multi-label scores end in a column of what a label that every source has would score: see `with_mass`.
    """
    np.maximum(scores, 0, out=scores)
    scores, mass = (scores[:, :-1], scores[:, -1:]) if multilabel else (scores, scores.sum(1, keepdims=True))
    scores /= np.where(mass > 0, mass, 1)
    np.copyto(scores, fallback, where=mass == 0)
    return np.minimum(scores, 1) if multilabel else scores


def with_mass(rows: np.ndarray, multilabel: bool) -> np.ndarray:
    """Multi-label rows don't sum to 1, so a column of ones travels with them to normalise by."""
    return np.column_stack([rows, np.ones(len(rows), np.float32)]) if multilabel else rows


def check_settings(alpha: float, normalization: str, steps: int) -> None:
    if not isinstance(alpha, Real) or not 0 <= alpha <= 1:
        raise InputError(f"Propagation needs an alpha from 0 to 1, not {alpha!r}.")
    if normalization not in NORMALIZATIONS:
        raise InputError(f"There is no normalization {normalization!r}. Choose from {', '.join(NORMALIZATIONS)}.")
    if not isinstance(steps, Integral) or steps < 1:
        raise InputError(f"Propagation needs a whole number of steps, at least 1, not {steps!r}.")


def checked_labels(graph: Graph, nodes: ArrayLike, labels: ArrayLike, num_classes: int | None) -> tuple[Labels, int]:
    """The labels of `nodes` (numbers, or a mask over all nodes), and the number of classes."""
    numbers, values = np.asarray(nodes), np.asarray(labels)
    if graph.num_nodes != graph.num_sources:
        raise InputError("Labels can't spread over a rectangular graph. Pass the whole graph.")
    if numbers.dtype == bool and numbers.shape == (graph.num_nodes,):
        numbers = np.flatnonzero(numbers)
    if not numbers.size:
        raise InputError("There are no labelled nodes. Label at least one.")
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() >= graph.num_nodes:
        raise InputError(f"Give the labelled nodes as numbers from 0 to {graph.num_nodes - 1}, or as a mask.")
    if (counts := np.bincount(numbers)).max() > 1:
        raise InputError(f"Node {counts.argmax()} is labelled more than once. List each node once.")
    if values.ndim not in (1, 2) or len(values) != len(numbers):
        raise InputError(f"There are {len(numbers):,} nodes and labels of shape {values.shape}; give one label a node.")
    if values.ndim == 2:
        if num_classes not in (None, values.shape[1]) or ((values != 0) & (values != 1)).any():
            raise InputError(f"Multi-label rows must hold {num_classes or values.shape[1]} values, each 0 or 1.")
        return Labels(numbers, values), values.shape[1]
    if values.dtype.kind not in "biu" or values.min() < 0:
        raise InputError("Labels must be class numbers from 0. Leave unlabelled nodes out.")
    if num_classes is not None and values.max() >= num_classes:
        raise InputError(f"There is a label {values.max()}, but only {num_classes} classes. Number them from 0.")
    return Labels(numbers, values.astype(np.int64)), num_classes or int(values.max()) + 1
