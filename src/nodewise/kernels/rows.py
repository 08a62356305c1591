"""A sparse pattern as kernels see it."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nodewise.kernels.devices import CPU, upload
from nodewise.kernels.memory import reading

SEGMENT = 64


class Segments(NamedTuple):
    """Runs of at most `SEGMENT` entries of one row each, the longest first.

    A run that is its whole row has the slot −1. The others' results go to that slot, of `spilled`, to be merged.
    """

    starts: Tensor
    lengths: Tensor
    rows: Tensor
    slots: Tensor
    spilled: int


class Rows:
    """CSR arrays on the host. The forms that a GPU reads are made and copied there on first use."""

    def __init__(self, indptr: np.ndarray, indices: np.ndarray, num_sources: int, device: torch.device = CPU) -> None:
        self.indptr, self.indices, self.num_sources, self.device = (
            reading(indptr),
            reading(indices),
            num_sources,
            device,
        )
        self.count, self.entries = len(indptr) - 1, len(indices)

    @cached_property
    def sources(self) -> Tensor:
        return upload(self.indices, self.device)

    @cached_property
    def destinations(self) -> Tensor:
        return upload(np.repeat(np.arange(self.count, dtype=np.int32), np.diff(self.indptr)), self.device)

    @cached_property
    def levels(self) -> list[Segments]:
        """Rows cut up so that a hub is shared out. Each level after the first merges what the one before spilled."""
        levels, rows, lengths = [], np.arange(self.count), np.diff(self.indptr)
        while len(rows):
            pieces = np.maximum(1, -(-lengths // SEGMENT))
            owner, split = np.repeat(np.arange(len(rows)), pieces), pieces > 1
            passed = (np.arange(len(owner)) - _starts(pieces)[owner]) * SEGMENT
            own_lengths = np.minimum(SEGMENT, lengths[owner] - passed)
            slots = np.where(split[owner], np.cumsum(split[owner]) - 1, -1)
            order = np.argsort(-own_lengths.astype(np.int8), kind="stable")
            columns = _starts(lengths)[owner] + passed, own_lengths, rows[owner], slots
            starts, sizes, targets, places = (upload(each[order], self.device) for each in columns)
            levels.append(Segments(starts, sizes, targets, places, int(pieces[split].sum())))
            rows, lengths = rows[split], pieces[split]
        return levels

    @cached_property
    def entries_by_source(self) -> Rows:
        """A row for each source, which lists the numbers of its entries."""
        indptr = np.append(0, np.cumsum(np.bincount(self.indices, minlength=self.num_sources)))
        return Rows(indptr, np.argsort(self.indices, kind="stable"), self.entries, self.device)


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths
