"""Norm, activation and dropout in one pass. The backward pass recomputes them from the input.

A program takes one run of columns, and every so-manyth block of rows. For layer norm, the run is the whole row.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nodewise.kernels import interface
from nodewise.kernels.gpu import launching
from nodewise.kernels.gpu.scalars import activate, activation_slope, draw, own_lines, survives
from nodewise.kernels.interface import Transform, drop_below

_EPSILON = tl.constexpr(interface.EPSILON)
MOST_GROUPS = 1024  # Each leaves its own column sums.
_SIZES = ["count", "tiles", "groups"]


def _layout(x: Tensor, by_row: bool) -> tuple[int, int, int, int]:
    """A tile's rows and columns, the tiles across, and the programs down."""
    wide = by_row or len(x) == 1  # The values of a sparse matrix come as one row.
    columns = launching.lanes(x.shape[1], 2**20 if by_row else launching.TILE) if wide else launching.lanes(x.shape[1])
    lines = launching.lines(columns)
    return lines, columns, triton.cdiv(x.shape[1], columns), min(MOST_GROUPS, triton.cdiv(len(x), lines))


def _launch(kernel: Any, x: Tensor, by_row: bool, *arguments: Any, **constants: Any) -> None:
    lines, columns, tiles, groups = _layout(x, by_row)
    launching.launch(
        kernel, tiles * groups, x, *x.shape, tiles, groups, *arguments, LINES=lines, COLUMNS=columns, **constants
    )


def _room_for_sums(x: Tensor, by_row: bool) -> Tensor:
    return x.new_empty(_layout(x, by_row)[3], 2, x.shape[1], dtype=torch.float32)


def _settings(how: Transform) -> tuple[Any, ...]:
    return how.centre, how.scale, how.shift, how.slope, how.seed, drop_below(how.dropout), 1 / (1 - how.dropout)


@triton.jit
def _place(tiles: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    """The program's first block of rows, and its columns."""
    return tl.program_id(0) // tiles, (tl.program_id(0) % tiles * COLUMNS + tl.arange(0, COLUMNS))[None, :]


@triton.jit
def _store_sums(
    sums: tl.tensor, first: tl.tensor, second: tl.tensor, tiles: tl.tensor, column: tl.tensor, width: tl.tensor
) -> None:
    target = sums + (tl.program_id(0) // tiles).to(tl.int64) * 2 * width + column
    tl.store(target, tl.sum(first, 0)[None, :], column < width)
    tl.store(target + width, tl.sum(second, 0)[None, :], column < width)


def moment_sums(x: Tensor, origin: Tensor) -> Tensor:
    sums = _room_for_sums(x, False)
    _launch(_add_moments, x, False, origin, sums)
    return sums.sum(0)


@triton.jit(do_not_specialize=_SIZES)
def _add_moments(
    x: tl.tensor, count: tl.tensor, width: tl.tensor, tiles: tl.tensor, groups: tl.tensor,
    origin: tl.tensor, sums: tl.tensor, LINES: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    block, column = _place(tiles, COLUMNS)
    totals, squares = tl.zeros((LINES, COLUMNS), tl.float32), tl.zeros((LINES, COLUMNS), tl.float32)
    while block < tl.cdiv(count, LINES):
        row = own_lines(block, LINES)[:, None]
        moved, _, _ = _normalized(x, row, column, count, width, origin, None, None, False)
        totals += moved
        squares += moved * moved
        block += groups
    _store_sums(sums, totals, squares, tiles, column, width)


@triton.jit
def _normalized(
    x: tl.tensor, row: tl.tensor, column: tl.tensor, count: tl.tensor, width: tl.tensor,
    centre: tl.tensor, scale: tl.tensor, shift: tl.tensor, BY_ROW: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """x̂, which is 0 outside the matrix; each row's inverse deviation; and the activation's input."""
    inside = (row < count) & (column < width)
    standard = tl.load(x + row * width + column, inside, 0).to(tl.float32)
    inverse = tl.zeros_like(row.to(tl.float32)) + 1
    if centre is not None:
        standard = tl.where(inside, standard - tl.load(centre + column, column < width, 0), 0.0)
    if BY_ROW:
        standard = tl.where(inside, standard - tl.sum(standard, 1)[:, None] / width, 0.0)
        inverse = tl.rsqrt(tl.sum(standard * standard, 1)[:, None] / width + _EPSILON)
        standard *= inverse
    before = standard
    if scale is not None:
        before *= tl.load(scale + column, column < width, 0)
    if shift is not None:
        before += tl.load(shift + column, column < width, 0)
    return standard, inverse, before


@triton.jit
def _dropped(
    values: tl.tensor, row: tl.tensor, column: tl.tensor, seed: tl.tensor, drop_below: tl.tensor, kept: tl.tensor
) -> tl.tensor:
    if seed is not None:
        values *= tl.where(survives(draw(tl.load(seed), row), column, drop_below), kept, 0.0)
    return values


def transform(x: Tensor, how: Transform) -> Tensor:
    out = x.new_empty(x.shape)
    _launch(_transform, x, how.by_row, *_settings(how), out, BY_ROW=how.by_row)
    return out


@triton.jit(do_not_specialize=[*_SIZES, "drop_below"])
def _transform(
    x: tl.tensor, count: tl.tensor, width: tl.tensor, tiles: tl.tensor, groups: tl.tensor,
    centre: tl.tensor, scale: tl.tensor, shift: tl.tensor, slope: tl.tensor,
    seed: tl.tensor, drop_below: tl.tensor, kept: tl.tensor, out: tl.tensor,
    LINES: tl.constexpr, COLUMNS: tl.constexpr, BY_ROW: tl.constexpr,
) -> None:  # fmt: skip
    block, column = _place(tiles, COLUMNS)
    while block < tl.cdiv(count, LINES):
        row = own_lines(block, LINES)[:, None]
        _, _, before = _normalized(x, row, column, count, width, centre, scale, shift, BY_ROW)
        values = _dropped(activate(before, slope), row, column, seed, drop_below, kept)
        tl.store(out + row * width + column, values.to(out.dtype.element_ty), (row < count) & (column < width))
        block += groups


def transform_backward(x: Tensor, how: Transform, gradient: Tensor) -> tuple[Tensor, Tensor]:
    out, sums = x.new_empty(x.shape), _room_for_sums(x, how.by_row)
    _launch(_transform_backward, x, how.by_row, *_settings(how), gradient, out, sums, BY_ROW=how.by_row)
    return out, sums.sum(0)


@triton.jit(do_not_specialize=[*_SIZES, "drop_below"])
def _transform_backward(
    x: tl.tensor, count: tl.tensor, width: tl.tensor, tiles: tl.tensor, groups: tl.tensor,
    centre: tl.tensor, scale: tl.tensor, shift: tl.tensor, slope: tl.tensor,
    seed: tl.tensor, drop_below: tl.tensor, kept: tl.tensor, gradient: tl.tensor, out: tl.tensor, sums: tl.tensor,
    LINES: tl.constexpr, COLUMNS: tl.constexpr, BY_ROW: tl.constexpr,
) -> None:  # fmt: skip
    block, column = _place(tiles, COLUMNS)
    by_shift, by_scale = tl.zeros((LINES, COLUMNS), tl.float32), tl.zeros((LINES, COLUMNS), tl.float32)
    while block < tl.cdiv(count, LINES):
        row = own_lines(block, LINES)[:, None]
        inside = (row < count) & (column < width)
        standard, inverse, before = _normalized(x, row, column, count, width, centre, scale, shift, BY_ROW)
        change = tl.load(gradient + row * width + column, inside, 0).to(tl.float32) * activation_slope(before, slope)
        change = _dropped(change, row, column, seed, drop_below, kept)
        by_shift += change
        by_scale += change * standard
        if scale is not None:
            change *= tl.load(scale + column, column < width, 0)
        if BY_ROW:
            along = tl.sum(change * standard, 1)[:, None] / width
            change = (change - tl.sum(change, 1)[:, None] / width - standard * along) * inverse
        tl.store(out + row * width + column, change.to(out.dtype.element_ty), inside)
        block += groups
    _store_sums(sums, by_shift, by_scale, tiles, column, width)


def subtract_line(out: Tensor, x: Tensor, centre: Tensor, slope: Tensor, level: Tensor) -> None:
    _launch(_subtract_line, x, False, centre, slope, level, out)


@triton.jit(do_not_specialize=_SIZES)
def _subtract_line(
    x: tl.tensor, count: tl.tensor, width: tl.tensor, tiles: tl.tensor, groups: tl.tensor,
    centre: tl.tensor, slope: tl.tensor, level: tl.tensor, out: tl.tensor, LINES: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    block, column = _place(tiles, COLUMNS)
    while block < tl.cdiv(count, LINES):
        row = own_lines(block, LINES)[:, None]
        _, _, line = _normalized(x, row, column, count, width, centre, slope, level, False)
        target, inside = out + row * width + column, (row < count) & (column < width)
        tl.store(target, (tl.load(target, inside, 0).to(tl.float32) - line).to(out.dtype.element_ty), inside)
        block += groups
