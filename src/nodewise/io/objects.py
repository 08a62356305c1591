"""Data that is already in Python: frames, NetworkX graphs, PyTorch Geometric's `Data`, and arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from nodewise.errors import InputError
from nodewise.io.archives import MASKS, read_named_arrays
from nodewise.io.contents import Contents
from nodewise.io.edge_columns import add_edge_columns
from nodewise.io.edges import EdgeRows, checked_weights, edges_from_adjacency, edges_from_pairs
from nodewise.io.graph_files import read_networkx
from nodewise.io.keys import IdSearch, row_numbers
from nodewise.io.matrices import feature_matrix
from nodewise.io.node_table import link_edges, open_edges, read_tables
from nodewise.io.numbered import numbered_contents
from nodewise.io.options import COLUMN_OPTIONS, Options
from nodewise.io.table import Table
from nodewise.io.tables import is_frame


def read_object(data: Any, options: Options) -> Contents:
    """Objects are known by their attributes, so that none of their libraries has to be imported."""
    if is_frame(data) or isinstance(data, dict):
        return read_tables(data, options)
    if hasattr(data, "is_multigraph"):
        return read_networkx(data, "the graph", options)
    if hasattr(data, "edge_index"):
        return _read_geometric(data, options)
    if hasattr(data, "shape"):
        return _read_matrix(data, options)
    raise InputError(
        f"Can't read a {type(data).__name__}. Give a path, a data frame, a NetworkX graph, "
        "a PyTorch Geometric Data or a matrix of features."
    )


def as_array(values: Any) -> Any:
    """A NumPy array from a tensor on any device; SciPy's matrices stay as they are."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
        if "sparse" in str(values.layout):
            entries = values.to_sparse_coo().coalesce()
            return sp.csr_array((entries.values().numpy(), tuple(entries.indices().numpy())), shape=tuple(values.shape))
    return values if sp.issparse(values) else np.asarray(values)


def _read_geometric(data: Any, options: Options) -> Contents:
    options.refuse(COLUMN_OPTIONS - {"weight"} | {"edges"}, "a Data object has its own edges, and no columns")
    label = "y" if options.label is None else str(options.label)
    keys = ["x", "edge_index", *(key for keys in MASKS for key in keys), label]
    arrays = {key: as_array(value) for key in keys if (value := getattr(data, key, None)) is not None}
    contents = read_named_arrays(arrays, "the Data object", options)
    if options.weight is not None:
        weights = as_array(getattr(data, str(options.weight), [])).ravel()
        if len(weights) != len(contents.edges.sources):
            raise InputError(f"The Data object has no {options.weight!r} with one number an edge. Check `weight`.")
        weights = checked_weights(weights, lambda edge: f"{options.weight}, edge {edge} (from 0)")
        contents.edges = EdgeRows(contents.edges.sources, contents.edges.targets, weights)
    if options.weight != "edge_weight" and getattr(data, "edge_weight", None) is not None:
        contents.notes.append("Not using 'edge_weight'. weight='edge_weight' makes it the edge weight.")
    if options.weight != "edge_attr" and getattr(data, "edge_attr", None) is not None:
        contents.add_edge_matrix(as_array(data.edge_attr), "edge_attr")
    return contents


def _read_matrix(data: Any, options: Options) -> Contents:
    """A matrix of features with its `edges`; without them, an adjacency matrix."""
    options.refuse({"id", "split"}, "a matrix has no columns")
    if options.label is None or isinstance(options.label, str | int):
        raise InputError("With a matrix, pass `label` as an array that has a label for each row.")
    matrix, labels = as_array(data), as_array(options.label)
    if labels.shape[:1] != matrix.shape[:1]:
        raise InputError(f"The labels have shape {labels.shape} and the matrix {matrix.shape}. Give a label a row.")
    count, notes = labels.shape[0], list[str]()
    links = None
    if options.edges is None:
        if matrix.shape != (count, count):
            raise InputError("With a matrix of features, pass `edges`: pairs of row numbers, or an adjacency matrix.")
        options.refuse({"source", "target", "weight"}, "there is no edge table")
        edges = edges_from_adjacency(matrix, "the matrix", count)
    elif _is_plain_array(options):
        pairs = as_array(options.edges)
        is_adjacency = pairs.shape == (count, count) and count > 2
        edges = (edges_from_adjacency if is_adjacency else edges_from_pairs)(pairs, "the edges", count)
    else:
        search = IdSearch(Table("the matrix", {}, np.arange(count)), None, None)
        edges, links = link_edges(open_edges(search, options), search, None, row_numbers(count), options, notes)
    contents = numbered_contents("the matrix", edges, labels, options)
    contents.notes += notes
    if links:
        add_edge_columns(contents, links, options)
    if options.edges is not None:
        contents.add_matrix(feature_matrix(matrix, "the matrix", count))
    return contents


def _is_plain_array(options: Options) -> bool:
    columns = options.source, options.target, options.weight
    is_array = hasattr(options.edges, "shape") and not is_frame(options.edges) and not sp.issparse(options.edges)
    return is_array and columns == (None, None, None)
