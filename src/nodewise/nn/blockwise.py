"""Exact inference, one layer and one block of rows at a time, for graphs whose edges don't fit in memory twice."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor

from nodewise import ops, ranks
from nodewise.graph import Graph
from nodewise.kernels.devices import upload
from nodewise.kernels.memory import empty_like

Step: TypeAlias = Callable[[Any, ops.Features, Any], Tensor]
"""A function of a block, its sources' rows, and any other rows of its destinations."""


@dataclass(frozen=True, eq=False)
class LazyRows:
    """Features that are made for the rows that are asked for."""

    take: Callable[[Any], ops.Features]

    def beside(self, columns: Tensor) -> LazyRows:
        def take(rows: slice | np.ndarray) -> ops.Features:
            own = columns[rows if isinstance(rows, slice) else upload(rows, columns.device)]
            return ops.join_columns([self.take(rows), own])

        return LazyRows(take)


class Blockwise:
    """Stands for a whole graph in a network that is not training. Each rank computes some blocks, and gets them all."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.ranks = graph, ranks.current()
        self.blocks = graph.row_ranges(least=self.ranks.size)
        self._room = max(rows.stop - rows.start for rows in self.blocks)

    def by_row(self, step: Step, x: Any, other: Tensor | None) -> Tensor:
        """Apply a step that reads no edges."""
        return self._assembled(lambda rows: step(None, _take(x, rows), None if other is None else other[rows]))

    def over_edges(
        self, step: Step, x: Any, other: Tensor | None, rehearse: Callable[[], object] | None = None
    ) -> Tensor:
        """Apply a graph layer. If it must first measure a block, `rehearse` is called once it has."""
        sources = self._sources(x)

        def compute(rows: slice) -> Tensor:
            return step(self.graph.placed(rows, self._room), sources(rows), None if other is None else other[rows])

        if rehearse:
            compute(self.blocks[len(self.blocks) // 2])
            rehearse()
        return self._assembled(compute)

    def _sources(self, x: Any) -> Callable[[slice], ops.Features]:
        """A layer takes its destinations to be the first sources.

        So x is laid out once, below some room that each block's own rows are copied into. No neighbour is gathered.
        """
        count, room, sample = self.graph.num_nodes, self._room, _take(x, slice(0, 1))
        if not isinstance(sample, Tensor):  # Sparse rows can't be overwritten in place.
            return lambda rows: x.take(np.concatenate([(rows.start + np.arange(room)) % count, np.arange(count)]))
        laid_out = empty_like(sample, room + count, sample.shape[1])
        laid_out[:room].zero_()
        below = laid_out[room:]
        for rows in self.blocks:
            below[rows] = ops.to_dense(_take(x, rows))

        def with_first(rows: slice) -> Tensor:
            laid_out[: rows.stop - rows.start] = below[rows]
            return laid_out

        return with_first

    def _assembled(self, compute: Callable[[slice], Tensor]) -> Tensor:
        out = None
        for rows in self.blocks[self.ranks.own]:
            part = compute(rows)
            out = empty_like(part, self.graph.num_nodes, part.shape[1]) if out is None else out
            out[rows] = part
        assert out is not None  # There are at least as many blocks as ranks.
        for index, rows in enumerate(self.blocks):
            if rows.stop > rows.start:
                self.ranks.broadcast(out[rows], index % self.ranks.size)
        return out


def _take(x: LazyRows | ops.Activated | Tensor, rows: slice) -> ops.Features:
    if isinstance(x, ops.Activated):
        return replace(x, x=x.x[rows]).tensor
    return x.take(rows) if isinstance(x, LazyRows) else x[rows]
