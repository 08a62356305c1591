"""A node table and its edge table, read together: which column holds the ids shows in the edges."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nodewise.errors import InputError
from nodewise.io.batches import joined, read_batches
from nodewise.io.contents import Contents
from nodewise.io.edge_columns import add_edge_columns
from nodewise.io.edge_table import EdgeTable, Links, read_edge_table
from nodewise.io.edges import NO_EDGES, EdgeRows, edges_from_adjacency
from nodewise.io.feature_columns import add_feature_columns, stated_type
from nodewise.io.header import HeaderHints
from nodewise.io.ids import distinct_nodes, id_text, match, user_ids
from nodewise.io.keys import IdSearch, row_numbers
from nodewise.io.labels import read_labels
from nodewise.io.messages import listed, warn
from nodewise.io.names import LABEL_NAMES, SOURCE_WORDS, TARGET_WORDS, is_id_name, is_plain_end_name
from nodewise.io.options import Options
from nodewise.io.splits import add_column_split
from nodewise.io.table import Table
from nodewise.io.tables import as_column


def read_tables(source: Any, options: Options) -> Contents:
    asked = [options.label, options.id, options.split, *options.drop, *options.types]
    hints = HeaderHints([column for column in asked if isinstance(column, str | int)])
    nodes = joined(read_batches(source, "the node table", hints, options.scratch), options.scratch)
    if not len(nodes):
        raise InputError(f"{nodes.name} has no rows. Give it a row for each node.")
    notes = list(nodes.notes)
    nodes, label = _with_label(nodes, options, notes)
    search = IdSearch(nodes, options.id, label)
    edges = open_edges(search, options)
    id_column = search.choose(*((None, ()) if edges is None else (edges.table, edges.possible_ends)))
    notes.append(f"{nodes.name}: the ids are {'row numbers from 0' if id_column is None else f'in {id_column!r}'}.")
    if id_column is not None:
        nodes = distinct_nodes(nodes, id_column, notes)
    ids = row_numbers(len(nodes)) if id_column is None else id_text(nodes[id_column])
    rows, links = link_edges(edges, search, id_column, ids, options, notes)
    if _ends_in_totals(nodes, ids, label, rows):
        warn(f"{nodes.name}, row {nodes.rows[-1]}: skipped {ids[-1].as_py()!r}, which looks like a row of totals.")
        nodes, ids = nodes.filter(np.arange(len(nodes)) < len(nodes) - 1), ids[:-1]
    labels, classes = read_labels(nodes, label, options, notes)
    unlabelled = None if options.unlabelled is None else str(options.unlabelled)
    encoding = {"id": id_column, "label": label, "unlabelled": unlabelled}
    contents = Contents(nodes.name, user_ids(ids), rows, labels, classes, encoding=encoding, notes=notes)
    one_table = source is options.edges or (links is not None and links.batches[0].name == nodes.name)
    _add_columns(contents, nodes, links, one_table, options)
    return contents


def open_edges(search: IdSearch, options: Options) -> EdgeTable | None:
    if options.edges is None or sp.issparse(options.edges):
        options.refuse({"source", "target", "weight"}, "there is no edge table")
        return None
    columns = options.source, options.target, options.weight
    hints = HeaderHints([column for column in columns if column is not None], search.count_ids)
    return EdgeTable.with_columns(read_edge_table(options.edges, hints, options.scratch), *columns)


def link_edges(
    edges: EdgeTable | None, search: IdSearch, id_column: str | None, ids: pa.Array, options: Options, notes: list[str]
) -> tuple[EdgeRows, Links | None]:
    """The edges between the rows of `ids` and, if they come from a table, its rows."""
    if edges is None:
        return NO_EDGES if options.edges is None else edges_from_adjacency(options.edges, "the edges", len(ids)), None
    stated = stated_type(edges.table, edges.weight, options)
    advise = partial(search.advice, edges.table, edges.possible_ends, id_column)
    links = edges.link(ids, notes, stated, advise, options.scratch)
    if id_column is None and len(links.rows.sources) < len(edges):
        _refuse_counting_from_one(edges, links, search.nodes)
    return links.rows, links


def _ends_in_totals(nodes: Table, ids: pa.Array, label: str, edges: EdgeRows) -> bool:
    last = len(nodes) - 1
    is_named_so = ids[last].as_py().casefold().strip(":") in ("total", "totals", "grand total", "sum")
    return is_named_so and not (nodes[label][last].is_valid or last in edges.sources or last in edges.targets)


def _refuse_counting_from_one(edges: EdgeTable, links: Links, nodes: Table) -> None:
    ends = str(links.roles["source"]), str(links.roles["target"])
    from_one = row_numbers(len(nodes), start=1)
    if all((match(batch[end], from_one) >= 0).all() for batch in edges.batches for end in ends):
        raise InputError(
            f"{nodes.name} has no id column, and {edges.table.name} seems to count its rows from 1. "
            "Count them from 0, or add an id column and name it with --id."
        )


def _with_label(nodes: Table, options: Options, notes: list[str]) -> tuple[Table, str]:
    if isinstance(options.label, str | int):
        return nodes, nodes.find(options.label, "--label")
    if options.label is not None:
        column = as_column(options.label if np.ndim(options.label) == 1 else list(options.label))
        if len(column) != len(nodes):
            raise InputError(
                f"There are {len(column):,} labels for the {len(nodes):,} rows of {nodes.name}. Give one a row."
            )
        name = str(getattr(options.label, "name", None) or "label")
        return replace(nodes, columns=nodes.columns | {name: column}), name
    if all(any(is_plain_end_name(name, words) for name in nodes.columns) for words in (SOURCE_WORDS, TARGET_WORDS)):
        raise InputError(
            f"{nodes.name} looks like an edge table. Give the node table first, and this one with --edges. "
            "If it is the node table, name the column to predict with --label."
        )
    taken = {nodes.lookup(column) for column in (options.id, options.split, *options.drop) if column is not None}
    free = [name for name in nodes.columns if name not in taken and not is_id_name(name)]
    evident = [name for name in free if name.casefold() in LABEL_NAMES] or free
    if len(evident) != 1:
        raise InputError(
            f"{nodes.name}: name the column to predict with --label. The columns are {listed(nodes.columns, 20)}."
        )
    notes.append(f"{nodes.name}: the labels are in {evident[0]!r}. --label names another column.")
    return nodes, evident[0]


def _add_columns(contents: Contents, nodes: Table, links: Links | None, one_table: bool, options: Options) -> None:
    encoding = contents.encoding
    used = {encoding["id"], encoding["label"]}
    if options.split is not None:
        used.add(split := nodes.find(options.split, "--split"))
        add_column_split(contents, nodes, split, stated_type(nodes, split, options))
    if links and one_table:  # Its other columns describe the nodes, and one of them is the label.
        used |= (roles := set(links.roles.values()))
        links = replace(links, batches=[each.without(nodes.columns.keys() - roles) for each in links.batches])
    encoding["columns"] = add_feature_columns(contents, nodes, used, options)
    if links:
        add_edge_columns(contents, links, options)
