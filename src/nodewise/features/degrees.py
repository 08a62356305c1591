"""Features for a graph that has none: each node's standardised log degree."""

from __future__ import annotations

from typing import Any

import numpy as np

from nodewise.graph import Graph


def neighbour_counts(graph: Graph) -> np.ndarray:
    """The number of distinct neighbours, of shape (nodes, 1)."""
    return np.diff(graph.indptr)[:, None]


def row_counts(sources: np.ndarray, targets: np.ndarray, num_nodes: int) -> np.ndarray:
    """The in-degree and out-degree of the edge rows as given, of shape (nodes, 2)."""
    return np.column_stack([np.bincount(ends, minlength=num_nodes) for ends in (targets, sources)])


def fit_degrees(counts: np.ndarray) -> dict[str, Any]:
    logs = np.log1p(counts)
    spread = np.where(np.ptp(counts, axis=0) > 0, logs.std(axis=0), 1)
    return {"mean": logs.mean(axis=0).tolist(), "scale": spread.tolist()}


def encode_degrees(encoder: dict[str, Any], counts: np.ndarray) -> np.ndarray:
    return ((np.log1p(counts) - encoder["mean"]) / encoder["scale"]).astype(np.float32)


def decode_degrees(encoder: dict[str, Any], features: np.ndarray) -> np.ndarray:
    """The counts behind `features`. A merged graph no longer shows how its rows were given."""
    return np.rint(np.expm1(features.astype(np.float64) * encoder["scale"] + encoder["mean"])).astype(np.int64)
