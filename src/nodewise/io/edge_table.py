"""An edge table's rows as node numbers and weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.errors import InputError
from nodewise.features import cells as parse
from nodewise.io.batches import joined, mapped, read_batches
from nodewise.io.edges import EdgeRows, checked_weights
from nodewise.io.header import HeaderHints
from nodewise.io.ids import id_text, match
from nodewise.io.keys import MOST, find_ends, share_matched, stated_ends
from nodewise.io.messages import counted, listed, warn
from nodewise.io.options import Column
from nodewise.io.scratch import Pile
from nodewise.io.styles import decimal_mark
from nodewise.io.table import INDEX, Table

SAMPLE_ROWS = 2**20


def read_edge_table(source: Any, hints: HeaderHints, scratch: Path | None = None) -> list[Table]:
    """The table in batches."""
    if hasattr(source, "shape") and not hasattr(source, "columns"):
        source = np.asarray(source)
        # PyTorch Geometric's `edge_index` has a column an edge.
        source = source.T if source.ndim == 2 and source.shape[0] == 2 and source.shape[1] > 2 else source
    return [batch.without({INDEX}) for batch in read_batches(source, "the edge table", hints, scratch)]


def _sample(batches: Sequence[Table]) -> tuple[Table, slice]:
    """A single batch as it is, or else evenly spaced rows of them all; and which rows those are."""
    if len(batches) == 1:
        return batches[0], slice(None)
    starts = list(accumulate(map(len, batches), initial=0))
    step = 1 + starts[-1] // SAMPLE_ROWS
    chosen = ((start + np.arange(len(batch))) % step == 0 for start, batch in zip(starts, batches, strict=False))
    return joined(list(map(Table.filter, batches, chosen))), slice(None, None, step)


@dataclass(frozen=True, eq=False)
class Links:
    """The rows of an edge table whose ends are both nodes."""

    rows: EdgeRows
    batches: list[Table]
    roles: dict[str, str | None]
    """The source, target and weight columns."""

    @cached_property
    def sample(self) -> tuple[Table, EdgeRows]:
        """The rows that choices are made on: all of them, unless they came in batches."""
        table, chosen = _sample(self.batches)
        return table, EdgeRows(self.rows.sources[chosen], self.rows.targets[chosen])

    @property
    def table(self) -> Table:
        return self.sample[0]


@dataclass(eq=False)
class EdgeTable:
    batches: list[Table]
    table: Table
    """A sample, if there are several batches."""
    stated: list[str | None]
    weight: str | None

    @classmethod
    def with_columns(
        cls, batches: list[Table], source: Column | None, target: Column | None, weight: Column | None
    ) -> EdgeTable:
        table = _sample(batches)[0]
        weights = None if weight is None else table.find(weight, "--weight")
        return cls(batches, table, stated_ends(table, source, target, weights), weights)

    def __len__(self) -> int:
        return sum(map(len, self.batches))

    @property
    def possible_ends(self) -> tuple[str, ...]:
        if None not in self.stated:
            return tuple(filter(None, self.stated))
        return tuple(name for name in self.table.columns if name != self.weight)

    def link(
        self,
        ids: pa.Array,
        notes: list[str],
        weight_type: str | None,
        advise: Callable[[], str | None] = lambda: None,
        scratch: Path | None = None,
    ) -> Links:
        """Match the ends to `ids`. `advise` suggests other ids."""
        ends = find_ends(self.table, self.stated, self.weight, ids)
        notes += [*self.table.notes, f"{self.table.name}: each row is an edge from {ends[0]!r} to {ends[1]!r}."]
        mark = decimal_mark(self.table, self.weight, weight_type) if self.weight else None
        piles, kept, strays = [Pile(scratch) for _ in range(2 + bool(self.weight))], [], _Strays()
        for batch in self.batches:
            sources, targets = (match(batch[end], ids) for end in ends)
            found = (sources >= 0) & (targets >= 0)
            if not (whole := found.all()):
                strays.add(batch, ends, (sources, targets), found)
            for pile, values in zip(piles, (sources, targets, *self._weights(batch, mark or ".")), strict=True):
                pile.add(values if whole else values[found])
            kept.append(batch if whole else mapped(batch.filter(found), scratch))
        if strays.count > MOST * len(self):
            raise InputError(
                f"Most edges match no node. {strays.describe(len(self))} {advise() or self._advice(ends, ids)}"
            )
        if strays.count:
            warn(f"{strays.describe(len(self))} Those rows are dropped.")
        roles = {"source": ends[0], "target": ends[1], "weight": self.weight}
        return Links(EdgeRows(*(pile.whole() for pile in piles)), kept, roles)

    def _weights(self, batch: Table, mark: str) -> list[np.ndarray]:
        if (column := self.weight) is None:
            return []
        return [checked_weights(parse.numbers(batch[column], mark), lambda position: batch.place(position, column))]

    def _advice(self, ends: tuple[str, str], ids: pa.Array) -> str:
        others = [
            name for name in self.table.columns if name not in ends and share_matched(self.table[name], ids) > MOST
        ]
        if others:
            return f"Its columns {listed(others)} would match: name the ends with --source and --target."
        return f"The nodes' ids look like {listed(ids[:3].to_pylist())}. Check --id, --source and --target."


@dataclass
class _Strays:
    """The rows with an end that is no node."""

    count: int = 0
    first_place: str = ""
    examples: list[str] = field(default_factory=list)

    def add(
        self, table: Table, ends: tuple[str, str], numbers: tuple[np.ndarray, np.ndarray], found: np.ndarray
    ) -> None:
        strays = [id_text(table[end]).filter(nodes < 0) for end, nodes in zip(ends, numbers, strict=True)]
        self.examples += pc.unique(pa.concat_arrays(strays))[:6].fill_null("").to_pylist()
        first = int(np.argmin(found))
        self.first_place = self.first_place or table.place(first, ends[int(numbers[0][first] >= 0)])
        self.count += int((~found).sum())

    def describe(self, rows: int) -> str:
        return (
            f"{self.first_place}: no node has this id. That goes for {self.count:,} of {counted(rows, 'row')}, "
            f"with the ids {listed(dict.fromkeys(self.examples))}."
        )
