"""Attach new nodes, edges and labels to a stored `Dataset`, with its saved encoders."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nodewise.dataset import UNLABELLED, Dataset, Matrix, is_labelled
from nodewise.errors import InputError
from nodewise.features.degrees import decode_degrees, encode_degrees, neighbour_counts, row_counts
from nodewise.graph import Graph
from nodewise.io.edge_columns import new_edge_features, saved_encoders
from nodewise.io.edge_table import EdgeTable, read_edge_table
from nodewise.io.edges import NO_EDGES, EdgeRows, edges_from_adjacency
from nodewise.io.feature_columns import encode_columns
from nodewise.io.feature_files import new_features, open_features
from nodewise.io.header import HeaderHints
from nodewise.io.ids import distinct_nodes, id_text, match, stored_ids, user_ids
from nodewise.io.keys import row_numbers
from nodewise.io.labels import known_labels
from nodewise.io.matrices import side_by_side, with_rows
from nodewise.io.messages import counted, listed
from nodewise.io.names import is_id_name
from nodewise.io.table import INDEX, Table
from nodewise.io.tables import read_table


def extend(base: Dataset, *, nodes: Any = None, edges: Any = None, features: Any = None) -> tuple[Dataset, np.ndarray]:
    """The data with the additions, and the node number of each distinct row of `nodes`.

    Old nodes keep their numbers, and new ones follow. A row for an old node can give it a label; its features stay.
    The result's `notes` are about the additions only.

    Args:
        base: The data that a model was fitted on.
        nodes: A table with the id and feature columns of the first one, in any order, and perhaps labels.
        edges: Edges among the old and new nodes. An edge that the graph has already keeps its features.
        features: The new nodes' features, if the model was fitted with `features` or on a matrix.
            Without `nodes`, each row of a matrix is a new node.
    """
    notes: list[str] = []
    ids = stored_ids(base.ids)
    table, given = _read_nodes(base, nodes, features, notes)
    numbers = match(given, ids).astype(np.int64)
    is_new = numbers < 0
    numbers[is_new] = len(ids) + np.arange(is_new.sum())
    ids = pa.concat_arrays([ids, given.filter(is_new)])
    rows = _read_edges(base, edges, ids, notes)
    graph = _merged_graph(base.graph, rows, len(ids), notes)
    notes.append(
        f"Added {counted(int(is_new.sum()), 'node')} and {counted(graph.num_edges - base.graph.num_edges, 'edge')}."
    )
    if old := int((~is_new).sum()):
        notes.append(
            f"{table.name}: {counted(old, 'row')} for nodes that the model has; their features stay as fitted."
        )
    if features is not None and "features" not in base.encoding:
        raise InputError("--features does not apply: the model was fitted without it. Leave the option out.")
    if "degrees" in base.encoding:
        matrix: Matrix = _degree_features(base, rows, graph)
    else:
        matrix = _column_features(base, table, given, is_new, features, notes)
    labels = _merged_labels(base, table, numbers, len(ids), notes)
    all_ids = user_ids(ids) if base.ids.dtype.kind in "iu" else ids.to_numpy(zero_copy_only=False)
    return replace(base, graph=graph, ids=all_ids, features=matrix, labels=labels, notes=tuple(notes)), numbers


def _read_nodes(base: Dataset, nodes: Any, features: Any, notes: list[str]) -> tuple[Table, pa.Array]:
    """The table, and the id of each of its rows."""
    encoding = base.encoding
    id_column = encoding.get("id")
    if nodes is None:
        matrix = np.empty(0) if features is None else open_features(features, None)[1]
        if features is not None and (id_column or not hasattr(matrix, "shape")):
            raise InputError("--features needs --nodes, a table with the new nodes' ids.")
        table = Table("the new nodes", {}, np.arange(matrix.shape[0]))
        return table, row_numbers(len(table), start=len(base.ids))
    used = [id_column, encoding.get("label"), *(encoder["column"] for encoder in encoding.get("columns", ()))]
    table = read_table(nodes, "the new nodes", HeaderHints([name for name in used if name is not None]))
    notes += table.notes
    key = (id_column and table.lookup(id_column)) or next(filter(is_id_name, table.columns), None)
    known = {key, INDEX, *(table.lookup(name) for name in (*used, _label_name(base)) if name is not None)}
    _note_unused(table, known, notes)
    if key is not None:
        table = distinct_nodes(table, key, notes)
        return table, id_text(table[key])
    if id_column is not None or not np.array_equal(base.ids, np.arange(len(base.ids))):
        raise InputError(f"{table.name} has no column {id_column or 'id'!r}. Add it, with the nodes' ids.")
    notes.append(f"{table.name} has no id column, so its rows are numbered from {len(base.ids):,}.")
    return table, row_numbers(len(table), start=len(base.ids))


def _label_name(base: Dataset) -> str:
    return base.encoding.get("label") or "label"


def _read_edges(base: Dataset, edges: Any, ids: pa.Array, notes: list[str]) -> EdgeRows:
    if edges is None:
        return NO_EDGES
    saved, stored = base.encoding.get("edges", {}), base.graph.edge_features
    encoders = [] if stored is None else saved_encoders(saved, stored.shape[1])
    if sp.issparse(edges):
        rows = edges_from_adjacency(edges, "the edges", len(ids))
        table = Table("the edges", {}, np.arange(len(rows.sources)))
    else:
        links = _open_edges(base, edges, ids).link(ids, notes, saved.get("weight_type"))
        rows, table = links.rows, links.table
        _note_unused(table, {*links.roles.values(), *(table.lookup(encoder["column"]) for encoder in encoders)}, notes)
    return replace(rows, features=new_edge_features(table, encoders, notes)) if encoders and len(table) else rows


def _open_edges(base: Dataset, edges: Any, ids: pa.Array) -> EdgeTable:
    names = [base.encoding.get("edges", {}).get(role) for role in ("source", "target", "weight")]
    hints = HeaderHints(list(filter(None, names)), lambda row: int((match(pa.array(row, pa.string()), ids) >= 0).sum()))
    (table,) = read_edge_table(edges, hints)
    source, target, weight = (name and table.lookup(name) for name in names)
    if weight is None and (names[2] or base.graph.weights is not None):
        weight = table.lookup("weight" if table.has_header else 2)
        if weight is None:
            raise InputError(
                f"{table.name} has no column {names[2] or 'weight'!r}. Add it: the model uses edge weights."
            )
    return EdgeTable.with_columns([table], source, target, weight)


def _note_unused(table: Table, used: set[str | None], notes: list[str]) -> None:
    if unused := table.without(used).columns:
        notes.append(f"{table.name}: not using the columns {listed(unused, 20)}.")


def _merged_graph(graph: Graph, rows: EdgeRows, num_nodes: int, notes: list[str]) -> Graph:
    """A stored edge counts as one row, beside any new rows that repeat it."""
    if num_nodes == graph.num_nodes and not len(rows.sources):
        return graph
    destinations = graph.destinations
    once = slice(None) if graph.directed else graph.indices < destinations
    sources = np.concatenate([graph.indices[once], rows.sources])
    targets = np.concatenate([destinations[once], rows.targets])
    weights = None
    if graph.weights is not None or rows.weights is not None:
        new = np.ones(len(rows.sources), np.float32) if rows.weights is None else rows.weights
        weights = np.concatenate([graph.values[once], new])
    features = None
    if (stored := graph.edge_features) is not None:
        features = np.vstack([stored[once], _row_features(graph, stored, rows)])
    return EdgeRows(sources, targets, weights, features).graph(num_nodes, graph.directed, notes)


def _row_features(graph: Graph, stored: np.ndarray, rows: EdgeRows) -> np.ndarray:
    """A row that repeats a stored edge takes that edge's features, so that their mean stays as it was."""
    if rows.features is None:
        return stored[:0]
    features = rows.features.copy()
    old = np.flatnonzero(np.maximum(rows.sources, rows.targets) < graph.num_nodes)
    if old.size:
        numbered = graph.to_scipy()
        numbered.data = np.arange(1, graph.num_entries + 1)
        entries = numbered[rows.targets[old], rows.sources[old]] - 1
        features[old[entries >= 0]] = stored[entries[entries >= 0]]
    return features


def _degree_features(base: Dataset, rows: EdgeRows, graph: Graph) -> np.ndarray:
    encoder, stored = base.encoding["degrees"], np.asarray(base.features)
    if stored.shape[1] == 1:
        return encode_degrees(encoder, neighbour_counts(graph))
    counts = row_counts(rows.sources, rows.targets, graph.num_nodes)
    unchanged = np.flatnonzero(~counts[: len(stored)].any(axis=1))
    counts[: len(stored)] += decode_degrees(encoder, stored)
    features = encode_degrees(encoder, counts)
    features[unchanged] = stored[unchanged]
    return features


def _column_features(
    base: Dataset, table: Table, ids: pa.Array, is_new: np.ndarray, features: Any, notes: list[str]
) -> Matrix:
    if not is_new.any():
        return base.features
    blocks = encode_columns(table.filter(is_new), base.encoding.get("columns", []), notes, new=True)
    if saved := base.encoding.get("features"):
        if saved["kind"] == "matrix":  # A matrix has no ids: its rows are those of the table, old nodes included.
            blocks += [block[np.flatnonzero(is_new)] for block in new_features(saved, features, ids, notes)]
        else:
            blocks += new_features(saved, features, ids.filter(is_new), notes)
    return with_rows(base.features, side_by_side(blocks))


def _merged_labels(base: Dataset, table: Table, numbers: np.ndarray, num_nodes: int, notes: list[str]) -> np.ndarray:
    labels = np.full((num_nodes, *base.labels.shape[1:]), UNLABELLED, base.labels.dtype)
    labels[: len(base.labels)] = base.labels
    if (column := table.lookup(_label_name(base))) is None or not len(table):
        return labels
    given = known_labels(table, column, base.classes, base.multilabel, base.encoding.get("unlabelled"))
    known, before = is_labelled(given), labels[numbers]
    changed = known & is_labelled(before) & (given != before).reshape(len(table), -1).any(axis=1)
    labels[numbers[known]] = given[known]
    if known.any():
        replaced = f"; {int(changed.sum()):,} replace other labels" if changed.any() else ""
        notes.append(f"{table.name}: read {counted(int(known.sum()), 'label')}{replaced}.")
    return labels
