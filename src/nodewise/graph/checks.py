"""What a graph's arrays must satisfy, since the kernels check nothing."""

import numpy as np
from numpy.typing import ArrayLike

from nodewise.errors import InputError

MAX_NODES = 2**31 - 1


def is_mapped(array: ArrayLike) -> bool:
    return isinstance(array, np.memmap) and array.mode == "r"


def all_finite(values: np.ndarray) -> bool:
    """The extremes show a NaN too, and need no array of flags."""
    return bool(np.isfinite([values.min(initial=0), values.max(initial=0)]).all())


def node_numbers(values: ArrayLike, num_nodes: int) -> np.ndarray:
    numbers = np.asarray(values)
    if not 0 <= num_nodes <= MAX_NODES:
        raise InputError(f"A graph holds at most {MAX_NODES:,} nodes, not {num_nodes:,}.")
    if not numbers.size:
        return np.empty(0, np.int32)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
        raise InputError(f"Node numbers must be a flat list of integers, not {numbers.dtype} of shape {numbers.shape}.")
    if numbers.min() < 0 or numbers.max() >= num_nodes:
        position = np.flatnonzero((numbers < 0) | (numbers >= num_nodes))[0]
        raise InputError(
            f"Node number {numbers[position]} at position {position} is outside the graph: use 0 to {num_nodes - 1}."
        )
    return numbers


def checked_offsets(indptr: ArrayLike, count: int) -> np.ndarray:
    offsets = np.asarray(indptr).astype(np.int64)
    if offsets.ndim != 1 or not offsets.size or offsets[0] or offsets[-1] != count:
        raise InputError("indptr must run from 0 to the number of indices.")
    if (offsets[1:] < offsets[:-1]).any():
        raise InputError("indptr must not decrease.")
    return offsets


def checked_weights(values: ArrayLike, count: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        weights = np.array(values, np.float32, copy=None if is_mapped(values) else True)
    if weights.shape != (count,):
        raise InputError(f"There are {count:,} edges and weights of shape {weights.shape}; give one weight an edge.")
    if not (all_finite(weights) and weights.min(initial=0) >= 0):
        bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
        raise InputError(f"Edge {bad[0]} has the weight {weights[bad[0]]}. Weights must be finite and not negative.")
    return weights


def checked_edge_features(values: ArrayLike | None, count: int) -> np.ndarray | None:
    if values is None:
        return None
    features = np.array(values, np.float32, copy=None if is_mapped(values) else True)
    if features.ndim != 2 or len(features) != count or not all_finite(features):
        raise InputError(f"Edge features must be finite numbers of shape ({count}, columns), not {features.shape}.")
    return features if features.shape[1] else None
