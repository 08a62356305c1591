"""An edge table's rows as node numbers and weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.errors import InputError
from nodewise.features import cells as parse
from nodewise.io.edges import EdgeRows, checked_weights
from nodewise.io.header import HeaderHints
from nodewise.io.ids import id_text, match
from nodewise.io.keys import MOST, find_ends, share_matched, stated_ends
from nodewise.io.messages import counted, listed, warn
from nodewise.io.options import Column
from nodewise.io.styles import decimal_mark
from nodewise.io.table import INDEX, Table
from nodewise.io.tables import read_table


def read_edge_table(source: Any, hints: HeaderHints) -> Table:
    if hasattr(source, "shape") and not hasattr(source, "columns"):
        source = np.asarray(source)
        # PyTorch Geometric's `edge_index` has a column an edge.
        source = source.T if source.ndim == 2 and source.shape[0] == 2 and source.shape[1] > 2 else source
    return read_table(source, "the edge table", hints).without({INDEX})


@dataclass(frozen=True, eq=False)
class Links:
    """The rows of an edge table whose ends are both nodes."""

    rows: EdgeRows
    table: Table
    roles: dict[str, str | None]
    """The source, target and weight columns."""


@dataclass(eq=False)
class EdgeTable:
    table: Table
    stated: list[str | None]
    weight: str | None

    @classmethod
    def with_columns(
        cls, table: Table, source: Column | None, target: Column | None, weight: Column | None
    ) -> EdgeTable:
        weights = None if weight is None else table.find(weight, "--weight")
        return cls(table, stated_ends(table, source, target, weights), weights)

    @property
    def possible_ends(self) -> tuple[str, ...]:
        if None not in self.stated:
            return tuple(filter(None, self.stated))
        return tuple(name for name in self.table.columns if name != self.weight)

    def link(
        self, ids: pa.Array, notes: list[str], weight_type: str | None, advise: Callable[[], str | None] = lambda: None
    ) -> Links:
        """Match the ends to `ids`. `advise` suggests other ids."""
        table = self.table
        ends = find_ends(table, self.stated, self.weight, ids)
        notes += [*table.notes, f"{table.name}: each row is an edge from {ends[0]!r} to {ends[1]!r}."]
        roles = {"source": ends[0], "target": ends[1], "weight": self.weight}
        sources, targets = (match(table[end], ids) for end in ends)
        weights = self._weights(weight_type)
        found = (sources >= 0) & (targets >= 0)
        if found.all():
            return Links(EdgeRows(sources, targets, weights), table, roles)
        problem = self._describe_strays(ends, (sources, targets), found)
        if found.mean() < MOST:
            raise InputError(f"Most edges match no node. {problem} {advise() or self._advice(ends, ids)}")
        warn(f"{problem} Those rows are dropped.")
        rows = EdgeRows(sources[found], targets[found], None if weights is None else weights[found])
        return Links(rows, table.filter(found), roles)

    def _weights(self, weight_type: str | None) -> np.ndarray | None:
        if (column := self.weight) is None:
            return None
        values = parse.numbers(self.table[column], decimal_mark(self.table, column, weight_type) or ".")
        return checked_weights(values, lambda position: self.table.place(position, column))

    def _describe_strays(self, ends: tuple[str, str], numbers: tuple[np.ndarray, np.ndarray], found: np.ndarray) -> str:
        strays = [id_text(self.table[end]).filter(nodes < 0) for end, nodes in zip(ends, numbers, strict=True)]
        examples = pc.unique(pa.concat_arrays(strays))[:6].fill_null("").to_pylist()
        first = int(np.argmin(found))
        place = self.table.place(first, ends[int(numbers[0][first] >= 0)])
        return (
            f"{place}: no node has this id. That goes for {int((~found).sum()):,} of {counted(len(found), 'row')}, "
            f"with the ids {listed(examples)}."
        )

    def _advice(self, ends: tuple[str, str], ids: pa.Array) -> str:
        others = [
            name for name in self.table.columns if name not in ends and share_matched(self.table[name], ids) > MOST
        ]
        if others:
            return f"Its columns {listed(others)} would match: name the ends with --source and --target."
        return f"The nodes' ids look like {listed(ids[:3].to_pylist())}. Check --id, --source and --target."
