"""Norm, activation and dropout in one pass. The backward pass recomputes them, so it needs the input alone."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nodewise.kernels import threads
from nodewise.kernels.compiler import inline, kernel
from nodewise.kernels.interface import EPSILON, Transform
from nodewise.kernels.memory import empty, reading, writing
from nodewise.kernels.scalars import ONE, ZERO, activate, activation_slope, draw, get, put, survives

_WORK_PER_ELEMENT = 4
_ROWS_PER_SUM = 2048  # Sums run in float32 over this many rows, and in float64 beyond.


def settings(how: Transform, width: int) -> tuple[Any, ...]:
    """The transform as the kernels' arguments. What it leaves out is filled in, so that one kernel serves all."""
    given = (how.centre, 0), (how.scale, 1), (how.shift, 0)
    columns = (_filled(width, absent) if each is None else reading(each) for each, absent in given)
    slope = None if how.slope is None else np.float32(how.slope)
    return *columns, how.by_row, slope, np.float32(how.dropout), 0 if how.seed is None else int(how.seed)


@lru_cache(16)
def _filled(width: int, value: int) -> np.ndarray:
    return reading(np.full(width, value, np.float32))


def _ranges(x: Tensor) -> list[int]:
    return threads.even_ranges(len(x), _WORK_PER_ELEMENT * x.shape[1])


def _column_sums(add_sums: Callable[[int, int, np.ndarray], None], x: Tensor) -> Tensor:
    """Call `add_sums(first, last, sums)` on runs of rows, and return the totals of its two figures for each column."""

    def over_range(first: int, last: int) -> list[np.ndarray]:
        total = np.zeros((2, x.shape[1]))
        for start in range(first, last, _ROWS_PER_SUM):
            sums = np.zeros(total.shape, np.float32)
            add_sums(start, min(start + _ROWS_PER_SUM, last), sums)
            total += sums
        return [total]

    return torch.from_numpy(threads.add_up(over_range, _ranges(x))[0].astype(np.float32))


def moment_sums(x: Tensor, origin: Tensor) -> Tensor:
    source, start = reading(x), reading(origin)
    return _column_sums(lambda first, last, sums: _add_moments(source[first:last], start, *sums), x)


@kernel
def _add_moments(x: Any, origin: Any, sums: Any, squares: Any) -> None:
    rows, width = x.shape
    for row in range(rows):
        for column in range(width):
            value = get(x, row * width + column) - get(origin, column)
            put(sums, column, get(sums, column) + value)
            put(squares, column, get(squares, column) + value * value)


def transform(x: Tensor, how: Transform) -> Tensor:
    out = empty(*x.shape, dtype=x.dtype)
    source, target, given = reading(x), writing(out), settings(how, x.shape[1])
    threads.run(lambda first, last: transform_rows(first, source[first:last], *given, target[first:last]), _ranges(x))
    return out


@inline
def _row_moments(x: Any, row: int, by_row: bool) -> tuple[Any, Any]:
    """The mean and the inverse deviation that standardise a row."""
    if not by_row:
        return ZERO, ONE
    width, mean, square = x.shape[1], ZERO, ZERO
    for slot in range(row * width, (row + 1) * width):
        mean += get(x, slot)
    mean /= np.float32(width)
    for slot in range(row * width, (row + 1) * width):
        square += (get(x, slot) - mean) * (get(x, slot) - mean)
    return mean, ONE / np.sqrt(square / np.float32(width) + np.float32(EPSILON))


@kernel
def transform_rows(
    first: int, x: Any, centre: Any, scale: Any, shift: Any, by_row: bool, slope: Any, dropout: Any, seed: int, out: Any
) -> None:
    """x is a run of the input's rows that starts at `first`. The dropout mask follows from that position."""
    width, kept = x.shape[1], ONE / (ONE - dropout)
    for row in range(len(x)):
        mean, inverse = _row_moments(x, row, by_row)
        key = draw(seed, first + row)
        for column in range(width):
            standard = (get(x, row * width + column) - get(centre, column) - mean) * inverse
            value = activate(standard * get(scale, column) + get(shift, column), slope)
            put(out, row * width + column, value * (kept if survives(key, column, dropout) else ZERO))


def transform_backward(x: Tensor, how: Transform, gradient: Tensor) -> tuple[Tensor, Tensor]:
    out = empty(*x.shape, dtype=x.dtype)
    source, change, target, given = reading(x), reading(gradient), writing(out), settings(how, x.shape[1])

    def add_sums(first: int, last: int, sums: np.ndarray) -> None:
        backward_rows(first, source[first:last], *given, change[first:last], target[first:last], *sums)

    return out, _column_sums(add_sums, x)


@kernel
def backward_rows(
    first: int, x: Any, centre: Any, scale: Any, shift: Any, by_row: bool, slope: Any, dropout: Any, seed: int,
    gradient: Any, out: Any, shift_sums: Any, scale_sums: Any,
) -> None:  # fmt: skip
    width, kept = x.shape[1], ONE / (ONE - dropout)
    for row in range(len(x)):
        mean, inverse = _row_moments(x, row, by_row)
        key, total, along = draw(seed, first + row), ZERO, ZERO
        for column in range(width):
            standard = (get(x, row * width + column) - get(centre, column) - mean) * inverse
            change = get(gradient, row * width + column) * (kept if survives(key, column, dropout) else ZERO)
            change *= activation_slope(standard * get(scale, column) + get(shift, column), slope)
            put(shift_sums, column, get(shift_sums, column) + change)
            put(scale_sums, column, get(scale_sums, column) + change * standard)
            change *= get(scale, column)
            put(out, row * width + column, change)
            total += change
            along += change * standard
        if by_row:
            total, along = total / np.float32(width), along / np.float32(width)
            for slot in range(row * width, (row + 1) * width):
                put(out, slot, (get(out, slot) - total - (get(x, slot) - mean) * inverse * along) * inverse)


def subtract_line(out: Tensor, x: Tensor, centre: Tensor, slope: Tensor, level: Tensor) -> None:
    threads.run(_subtract_rows, _ranges(x), *map(reading, (x, centre, slope, level)), writing(out))


@kernel
def _subtract_rows(first: int, last: int, x: Any, centre: Any, slope: Any, level: Any, out: Any) -> None:
    width = x.shape[1]
    for row in range(first, last):
        for column in range(width):
            line = (get(x, row * width + column) - get(centre, column)) * get(slope, column) + get(level, column)
            put(out, row * width + column, get(out, row * width + column) - line)
