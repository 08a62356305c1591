"""Find the id, source and target columns, from their names and from which values match."""

from __future__ import annotations

from functools import cached_property
from shlex import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.errors import InputError
from nodewise.features import cells as parse
from nodewise.features.kinds import named_like_id
from nodewise.io.header import Row
from nodewise.io.ids import id_text, match
from nodewise.io.messages import listed
from nodewise.io.names import SOURCE_WORDS, TARGET_WORDS, is_end_name, is_id_name, is_known_name, is_plain_end_name
from nodewise.io.options import Column
from nodewise.io.table import Table

SAMPLE_ROWS = 2000
MOST = 0.5


def row_numbers(count: int, start: int = 0) -> pa.Array:
    return parse.text(pa.array(np.arange(start, start + count)))


def share_matched(column: pa.Array, ids: pa.Array) -> float:
    if parse.is_list(column) or not len(column):
        return 0.0
    sample = column.take(np.linspace(0, len(column) - 1, min(len(column), SAMPLE_ROWS)).astype(np.int64))
    return float(np.mean(match(sample, ids) >= 0))


def _has_fractions(column: pa.Array) -> bool:
    """Typed fractions are measurements, and as text a long table's would take far more memory than the table."""
    return pa.types.is_floating(column.type) and bool(pc.any(pc.not_equal(column, pc.floor(column))).as_py())


class IdSearch:
    """The columns of a node table that could hold its ids. None stands for the row numbers."""

    def __init__(self, nodes: Table, wanted: Column | None, label: str | None) -> None:
        self.nodes, self.label = nodes, label
        named = [name for name in nodes.columns if is_id_name(name) and name != label]
        self.stated = nodes.find(wanted, "--id") if wanted is not None else named[0] if len(named) == 1 else None
        if label is not None and (label == self.stated or (is_id_name(label) and self.stated is None)):
            raise InputError(f"{nodes.name}: {label!r} holds the ids. Name the column to predict with --label.")

    def ids(self, column: str | None) -> pa.Array:
        return row_numbers(len(self.nodes)) if column is None else id_text(self.nodes[column])

    @cached_property
    def candidates(self) -> dict[str | None, pa.Array]:
        """Columns with a few repeats count too, so that a repeated id is reported as such."""
        names = [
            name
            for name, column in self.nodes.columns.items()
            if name != self.label and not parse.is_list(column) and not _has_fractions(column[:SAMPLE_ROWS])
            if pc.count_distinct(column).as_py() > len(column) / 2
        ]
        return {name: self.ids(name) for name in [*names, None]}

    def count_ids(self, cells: Row) -> int:
        known = [self.ids(self.stated)] if self.stated else self.candidates.values()
        return max(int((match(pa.array(cells, pa.string()), ids) >= 0).sum()) for ids in known)

    def choose(self, edges: Table | None, ends: tuple[str, ...]) -> str | None:
        """`ends` are the edge columns that may hold ids: two, or all if they are still unknown."""
        if self.stated is not None:
            return self.stated
        if edges is None or not len(edges):
            names = [name for name in self.candidates if name is not None]
            likely = [name for name in names if named_like_id(name) or name == "0"]
            first = next(iter(self.nodes.columns), None)
            is_word = first in names and np.isnan(parse.numbers(self.nodes[first])).all()
            return likely[0] if likely else first if is_word else None
        return self._best_match(edges, ends)

    def _best_match(self, edges: Table, ends: tuple[str, ...]) -> str | None:
        scores = self._scores(edges, ends)
        # A column that matches nearly as well as the row numbers holds the ids; the rest are edges to missing nodes.
        top = max((score for name, score in scores.items() if name is not None), default=0)
        best = [name for name, score in scores.items() if name is not None and score == top]
        if scores[None] > top and (top < MOST or not any(map(self._is_key, best))):
            return None
        if len(best) > 1 and top >= MOST:
            same = all(self.candidates[name].equals(self.candidates[best[0]]) for name in best)
            if not same:
                raise InputError(
                    f"The edges match the columns {listed(best)} of {self.nodes.name} equally well. "
                    "Name the one that holds the ids with --id."
                )
            return max(best, key=named_like_id)
        return best[0] if best else None

    def _is_key(self, name: str) -> bool:
        return named_like_id(name) or name == next(iter(self.nodes.columns))

    def _scores(self, edges: Table, ends: tuple[str, ...]) -> dict[str | None, float]:
        return {
            name: float(np.mean(sorted(share_matched(edges[end], ids) for end in ends)[-2:]))
            for name, ids in self.candidates.items()
        }

    def advice(self, edges: Table, ends: tuple[str, ...], chosen: str | None) -> str | None:
        """The fix, if another column of the node table would match the edges."""
        scores = {name: score for name, score in self._scores(edges, ends).items() if name not in (chosen, None)}
        if scores and scores[best := max(scores, key=scores.__getitem__)] > MOST:
            return f"The column {best!r} of {self.nodes.name} would match: pass --id {quote(best)}."
        return None


def stated_ends(edges: Table, source: Column | None, target: Column | None, weight: str | None) -> list[str | None]:
    """The source and target columns as far as the options name them."""
    ends = [
        None if end is None else edges.find(end, flag) for end, flag in ((source, "--source"), (target, "--target"))
    ]
    if len(edges.columns) - (weight is not None) < 2:
        raise InputError(
            f"{edges.name} has only the columns {listed(edges.columns)}. Edges need a source and a target."
        )
    if weight and (weight in ends or (None in ends and is_plain_end_name(weight, {"source", "target"}))):
        raise InputError(f"{edges.name}: {weight!r} is an end of the edges. Name a column of numbers with --weight.")
    if ends[0] is not None and ends[0] == ends[1]:
        raise InputError(f"--source and --target both name the column {ends[0]!r} of {edges.name}. Name two columns.")
    return ends


def find_ends(edges: Table, stated: list[str | None], weight: str | None, ids: pa.Array) -> tuple[str, str]:
    """Complete the stated ends: by name among the columns that hold ids, then by their order."""
    free = [name for name in edges.columns if name not in (*stated, weight)]
    needed = stated.count(None)
    if needed and len(edges) == len(ids) > 3 and len(free) - len(ids) in (0, 1) and not any(map(is_known_name, free)):
        raise InputError(
            f"{edges.name} has a row and a column for each node, like an adjacency matrix. Give a row for each edge; "
            "if it has that, name the ends with --source and --target."
        )
    if needed and len(free) > needed:
        matching = [name for name in free if share_matched(edges[name], ids) >= MOST]
        if not edges.has_header and matching[:needed] == free[:needed]:
            matching = free[:needed]
        free = matching if len(matching) >= needed else free
    ends = list(stated)
    for side, words in enumerate((SOURCE_WORDS, TARGET_WORDS)):
        named = [name for name in free if is_end_name(name, words)]
        named = [name for name in named if is_plain_end_name(name, words)] or named
        if ends[side] is None and len(named) == 1:
            ends[side] = named[0]
            free.remove(named[0])
    if len(free) > ends.count(None):
        free = _likeliest(free, ends.count(None), edges)
    source, target = (end or free.pop(0) for end in ends)
    return source, target


def _likeliest(free: list[str], needed: int, edges: Table) -> list[str]:
    """Small counts and an edge's own number can look like ids too, but their names give them away."""
    for names in (
        [name for name in free if not is_end_name(name, {"weight", "count", "index", "unnamed"})],
        [name for name in free if is_end_name(name, {"node", "id", "vertex"}) and name.strip("~:_").lower() != "id"],
    ):
        if len(names) == needed or not needed:
            return names
    raise InputError(
        f"{edges.name}: can't tell which of the columns {listed(free, 10)} are the two ends of an edge. "
        "Name them with --source and --target."
    )
