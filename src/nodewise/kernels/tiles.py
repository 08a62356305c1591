"""Dense matrix products, one tile of registers at a time.

PyTorch's BLAS reaches under half of an AMD CPU's rate, is slow on narrow matrices, and has threads of its own.
The right operand is packed into panels of words. A word is a float32 or, where the CPU multiplies them, the bfloat16
values of two successive rows. Sums are float32 either way.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nodewise.kernels import threads
from nodewise.kernels import vectors as v
from nodewise.kernels.compiler import inline, kernel
from nodewise.kernels.memory import aligned, reading, writing
from nodewise.kernels.processor import HAS_AVX512, HAS_BFLOAT16, REGISTER

_HEIGHT = 6
_LANES = REGISTER * (4 if HAS_AVX512 else 2)  # A tile then fills three quarters of the registers.
_HALF = _LANES // 2
_BLOCK = 96  # Rows of the left operand that stay in the cache while every panel passes them.
_ELEMENTS_AT_ONCE = 3 * 2**16  # They fit the second-level cache. With fewer, threads queue for the interpreter.
_PER_OPERATION = 32  # Multiply-adds in the time of one simple operation.


class Matrix(NamedTuple):
    """Rows that may lie apart in memory, such as one head's columns."""

    flat: np.ndarray
    stride: int
    rows: int
    width: int

    @staticmethod
    def of(values: Tensor | np.ndarray, access: Callable[[Any], np.ndarray] = reading) -> "Matrix":
        rows, width = values.shape
        if (
            isinstance(values, Tensor)
            and not values.is_contiguous()
            and values.stride(1) == 1
            and values.stride(0) >= width
        ):
            stride = values.stride(0)
            return Matrix(access(values.as_strided(((rows - 1) * stride + width,), (1,))), stride, rows, width)
        return Matrix(access(values).reshape(-1), width, rows, width)

    def part(self, first: int, last: int) -> "Matrix":
        return Matrix(self.flat[first * self.stride :], self.stride, max(0, min(last, self.rows) - first), self.width)


@inline
def _finish(total: Any, out: Any, row: int, column: int, add: bool) -> None:
    if row < out.rows:
        offset, count = row * out.stride + column, out.width - column
        v.store(v.add(total, v.load_first(total, out.flat, offset, count)) if add else total, out.flat, offset, count)


@inline
def _sum_tiles(zeros: Any, job: Any, first: int, last: int, column: int) -> int:
    left, step, panels, depth, out, add = job
    origin, final = column // _LANES * _LANES * panels.shape[1] + column % _LANES, left.rows - 1
    for row in range(first, last, _HEIGHT):
        a, b, c = row * left.stride, min(row + 1, final) * left.stride, min(row + 2, final) * left.stride
        d, e = min(row + 3, final) * left.stride, min(row + 4, final) * left.stride
        f = min(row + 5, final) * left.stride
        ta = tb = tc = td = te = tf = zeros
        for word in range(depth):
            line, at = v.load(zeros, panels, origin + word * _LANES), word * step
            ta = v.add_words(ta, left.flat, a + at, line, panels)
            tb = v.add_words(tb, left.flat, b + at, line, panels)
            tc = v.add_words(tc, left.flat, c + at, line, panels)
            td = v.add_words(td, left.flat, d + at, line, panels)
            te = v.add_words(te, left.flat, e + at, line, panels)
            tf = v.add_words(tf, left.flat, f + at, line, panels)
        for index, total in enumerate((ta, tb, tc, td, te, tf)):
            _finish(total, out, row + index, column, add)
    return v.lanes(zeros)


@kernel
def _multiply(left: Any, step: int, panels: Any, depth: int, out: Any, add: bool) -> None:
    """out (+)= left·panels, where the `depth` words of each of left's rows lie `step` elements apart."""
    job = left, step, panels, depth, out, add
    for first in range(0, out.rows, _BLOCK):
        last = min(first + _BLOCK, out.rows)
        column = 0
        while column < out.width:
            rest = out.width - column
            if rest > _LANES - REGISTER:
                column += _sum_tiles(v.zeros(_LANES), job, first, last, column)
            elif HAS_AVX512 and rest > REGISTER:
                column += _sum_tiles(v.zeros(_HALF), job, first, last, column)
            else:
                column += _sum_tiles(v.zeros(REGISTER), job, first, last, column)


@kernel
def _pack(source: Any, panels: Any) -> None:
    """Copy a matrix into (panels, words, lanes), with zeros to the end of each row's last register."""
    _, height, lanes = panels.shape
    zeros, per_word = v.zeros(REGISTER), v.per_word(panels)
    for row in range(0, source.rows, per_word):
        for start in range(0, source.width, lanes):
            target = start * height + row // per_word * lanes - start
            for column in range(start, min(start + lanes, source.width), REGISTER):
                offset, count = row * source.stride + column, source.width - column
                words = v.load_first(zeros, source.flat, offset, count)
                if per_word == 2:
                    count = count if row + 1 < source.rows else 0
                    words = v.pair(words, v.load_first(zeros, source.flat, offset + source.stride, count))
                v.store(words, panels, target + column, REGISTER)


def _room(rows: int, width: int, dtype: torch.dtype, lanes: int = _LANES) -> np.ndarray:
    """Panels for a matrix of this shape, in a product of this type."""
    if dtype == torch.bfloat16 and HAS_BFLOAT16:
        return aligned(-(-width // lanes), -(-rows // 2), lanes).view(np.uint32)
    return aligned(-(-width // lanes), rows, lanes)


def _packed(weight: Tensor, dtype: torch.dtype) -> np.ndarray:
    panels = _room(weight.shape[0], weight.shape[1], dtype)
    _pack(Matrix.of(weight.to(dtype)), panels)
    return panels


def _product(x: Matrix, panels: np.ndarray, out: Matrix, add: bool) -> None:
    step = 2 if panels.dtype == np.uint32 else 1
    if x.width % step and x.rows:  # Half of the last word would be the next row's.
        even = np.zeros((x.rows, x.width + 1), x.flat.dtype)
        even[:, :-1] = np.lib.stride_tricks.sliding_window_view(x.flat, x.width)[:: x.stride][: x.rows]
        x = Matrix.of(even)
    _multiply(x, step, panels, panels.shape[1], out, add)


def _rows_at_once(width: int) -> int:
    return _BLOCK * min(max(2, _ELEMENTS_AT_ONCE // (_BLOCK * max(width, 1))), 48)


class _OuterSums:
    """Adds up xᵀ·G over runs of rows, for each of several G. If all are narrow, Gᵀ·x fills the registers better."""

    def __init__(self, rows: int, inputs: int, widths: Sequence[int], dtype: torch.dtype) -> None:
        self.turned = max(widths) <= REGISTER < inputs
        self.sums = [np.zeros((width, inputs) if self.turned else (inputs, width), np.float32) for width in widths]
        self.outs = [Matrix.of(each, np.asarray) for each in self.sums]
        left, right = (max(widths), inputs) if self.turned else (inputs, max(widths))
        self.panels, self.pairs = _room(rows, right, dtype), None
        if self.panels.dtype == np.uint32:  # Pairs run down the columns, so the left operand is packed too.
            lanes = (-(-left // REGISTER) | 1) * REGISTER  # An odd number of cache lines spreads over the cache.
            self.pairs = _room(rows, left, dtype, lanes)
            self.halves = reading(self.pairs.reshape(-1).view(np.uint16))

    @property
    def totals(self) -> list[np.ndarray]:
        return [each.T if self.turned else each for each in self.sums]

    def _transposed(self, matrix: Matrix) -> tuple[Matrix, int]:
        """As `_multiply`'s left operand and step."""
        if self.pairs is None:
            return Matrix(matrix.flat, 1, matrix.width, 0), matrix.stride
        _pack(matrix, self.pairs)
        return Matrix(self.halves, 2, matrix.width, 0), 2 * self.pairs.shape[2]

    def add(self, x: Matrix, gradients: Sequence[Matrix]) -> None:
        """A gradient may have fewer rows than x."""
        packed = -1
        for gradient, out in zip(gradients, self.outs, strict=True):
            if gradient.rows != packed:  # Not even half of a pair may come from a row beyond the gradient's.
                packed, rows = gradient.rows, x.part(0, gradient.rows)
                if self.turned:
                    _pack(rows, self.panels)
                else:
                    left = self._transposed(rows)
            if self.turned:
                left = self._transposed(gradient)
            else:
                _pack(gradient, self.panels)
            _multiply(*left, self.panels, packed if self.pairs is None else -(-packed // 2), out, True)


def multiply(x: Tensor, weight: Tensor, out: Tensor, add: bool) -> None:
    left, panels, target = Matrix.of(x), _packed(weight, x.dtype), Matrix.of(out, writing)
    bounds = threads.even_ranges(len(x), weight.numel() // _PER_OPERATION + x.shape[1], _BLOCK)
    threads.run(lambda first, last: _product(left.part(first, last), panels, target.part(first, last), add), bounds)


def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    left, right, height = Matrix.of(x), Matrix.of(gradient), _rows_at_once(max(x.shape[1], gradient.shape[1]))

    def over_range(first: int, last: int) -> list[np.ndarray]:
        sums = _OuterSums(height, left.width, [right.width], x.dtype)
        for start in range(first, last, height):
            sums.add(left.part(start, start + height), [right.part(start, start + height)])
        return sums.totals

    work = left.width * right.width // _PER_OPERATION + left.width
    return torch.from_numpy(threads.add_up(over_range, threads.few_ranges(len(x), work, height))[0]).contiguous()


class Products:
    """`fused.Products` for an H of any density."""

    def __init__(self, weights: Sequence[Tensor], dtype: torch.dtype, rows: Sequence[int], backward: bool) -> None:
        self.dtype, self.width, self.height = dtype, len(weights[0]), _rows_at_once(len(weights[0]))
        self.panels = [_packed(weight.T if backward else weight, dtype) for weight in weights]

    def multiply(self, blocks: Iterable[tuple[int, np.ndarray]], outs: Sequence[np.ndarray]) -> None:
        targets = [Matrix.of(out, np.asarray) for out in outs]
        for first, h in blocks:
            left = Matrix.of(h)
            for panels, target in zip(self.panels, targets, strict=True):
                _product(left, panels, target.part(first, first + len(h)), False)

    def backward(
        self, blocks: Iterable[tuple[int, np.ndarray]], gradients: Sequence[np.ndarray], finish: Callable[..., None]
    ) -> list[np.ndarray]:
        wholes = [Matrix.of(gradient) for gradient in gradients]
        sums = _OuterSums(self.height, self.width, [whole.width for whole in wholes], self.dtype)
        for first, h in blocks:
            changes, by_h = [whole.part(first, first + len(h)) for whole in wholes], Matrix.of(h, np.asarray)
            sums.add(Matrix.of(h), changes)
            h[changes[0].rows :] = 0
            for index, (change, panels) in enumerate(zip(changes, self.panels, strict=True)):
                _product(change, panels, by_h.part(0, change.rows), index > 0)
            finish(first, h)
        return sums.totals
