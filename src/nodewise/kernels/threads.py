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

_counts: ContextVar[tuple[int, int] | None] = ContextVar("threads", default=None)
_usual: list[int] = []  # PyTorch's count from before, once for each `using` that is under way.
_lock = threading.Lock()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, as a fork copies the pool without its threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="nodewise")


@contextmanager
def using(count: int | None = None, spare_pytorch: bool = False) -> Iterator[None]:
    """Set the threads of the kernels and of PyTorch for a while. None leaves them as they are.

    `spare_pytorch` gives PyTorch's own operations one of a few cores: its idle threads spin, and would hold the cores
    that the kernels need next.
    """
    with _lock:  # A new thread of the caller's starts with PyTorch's latest count, which may be another call's.
        _usual.append(_usual[0] if _usual else torch.get_num_threads())
        kernels, pytorch = _counts.get() or (_usual[0], _usual[0])
    own = 1 if spare_pytorch and (count or kernels) <= _FEW_CORES else count or pytorch
    token = _counts.set((count or kernels, own))
    torch.set_num_threads(own)
    try:
        yield
    finally:
        _counts.reset(token)
        with _lock:
            torch.set_num_threads(pytorch)
            _usual.pop()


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

    count = min((_counts.get() or [torch.get_num_threads()])[0], len(results))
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
