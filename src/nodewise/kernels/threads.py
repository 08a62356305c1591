"""Runs a serial kernel over ranges of rows, on as many threads as PyTorch uses.

The threads are Python's, and the kernels release the interpreter's lock. Numba's own pool would overwrite PyTorch's
thread count, kill forked workers and, on macOS, bring a second OpenMP runtime.
Ranges depend on the job's size alone, so a kernel's result doesn't depend on the number of threads.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch

Result = TypeVar("Result")

_WORK_PER_RANGE = 2**21  # In simple operations: some ten times the cost of waking a thread.
_MAX_RANGES, _FEW_RANGES = 128, 32
_FEW_CORES = 4

_wanted: ContextVar[int | None] = ContextVar("threads", default=None)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, as a fork copies the pool without its threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="nodewise")


@contextmanager
def sparing_pytorch() -> Iterator[None]:
    """Within this, on a few cores, PyTorch's own operations use one thread. The kernels keep them all.

    Its idle threads spin, and would hold the cores that the kernels need next. What is left to it is little.
    """
    before = torch.get_num_threads()
    token = _wanted.set(_wanted.get() or before)
    torch.set_num_threads(1 if before <= _FEW_CORES else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        _wanted.reset(token)


def _count(work: int) -> int:
    return min(_MAX_RANGES, 1 + work // _WORK_PER_RANGE)


def even_ranges(rows: int, work_per_row: int, multiple: int = 1) -> list[int]:
    """The bounds of ranges of equal length, a multiple of `multiple`."""
    length = multiple * max(1, -(-rows // (multiple * _count(rows * work_per_row))))
    return [*range(0, max(rows, 1), length), rows]


def few_ranges(rows: int, work_per_row: int, multiple: int) -> list[int]:
    """As `even_ranges`, for ranges that each have buffers of their own."""
    return even_ranges(rows, work_per_row, multiple * -(-max(rows, 1) // (_FEW_RANGES * multiple)))


def edge_ranges(indptr: np.ndarray, work_per_edge: int) -> list[int]:
    """The bounds of ranges of rows with about equal numbers of edges."""
    rows, edges = len(indptr) - 1, int(indptr[-1])
    count = _count((edges + rows) * work_per_edge)
    if count == 1:
        return [0, rows]
    return [0, *np.searchsorted(indptr, np.arange(1, count) * edges // count).tolist(), rows]


def run(function: Callable[..., Result], bounds: list[int], *arguments: Any) -> list[Result]:
    """Return `function(first, last, *arguments)` for each range between `bounds`, in order."""
    if len(bounds) == 2:
        return [function(*bounds, *arguments)]
    pending = iter(list(enumerate(pairwise(bounds))))
    results: list[Any] = [None] * (len(bounds) - 1)

    def drain() -> None:
        for index, (first, last) in pending:
            results[index] = function(first, last, *arguments)

    count = min(_wanted.get() or torch.get_num_threads(), len(results))
    helpers = [_pool(os.getpid()).submit(drain) for _ in range(count - 1)]
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results


def add_up(function: Callable[[int, int], list[np.ndarray]], bounds: list[int]) -> list[np.ndarray]:
    """The sums of the arrays that `function(first, last)` returns. They are added in order, as soon as they can be."""
    totals: list[np.ndarray] = []
    waiting, lock, due = {}, threading.Lock(), 0

    def over_range(first: int, last: int) -> None:
        nonlocal due
        parts = function(first, last)
        with lock:
            waiting[first] = last, parts
            while due in waiting:
                due, parts = waiting.pop(due)
                totals[:] = [np.add(a, b, out=a) for a, b in zip(totals, parts, strict=True)] if totals else parts

    run(over_range, bounds)
    return totals
