"""Norm, activation and dropout, fused with the matrix products that follow them.

The hidden layer H is never stored. Each pass computes a few hundred of its rows at a time, and multiplies them while
they are in the cache. An output or a gradient may have fewer rows than H, and then stands for the first.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from nodewise.kernels import threads
from nodewise.kernels.interface import Transform
from nodewise.kernels.memory import empty, reading, writing
from nodewise.kernels.normalization import backward_rows, settings, transform_rows


class Products(Protocol):
    """One way to multiply blocks of H, each given with its first row's number, by some weights."""

    dtype: torch.dtype
    height: int
    """The type and the number of rows of a block."""

    def __init__(self, weights: Sequence[Tensor], dtype: torch.dtype, rows: Sequence[int], backward: bool) -> None: ...

    def multiply(self, blocks: Iterable[tuple[int, np.ndarray]], outs: Sequence[np.ndarray]) -> None: ...

    def backward(
        self, blocks: Iterable[tuple[int, np.ndarray]], gradients: Sequence[np.ndarray], finish: Callable[..., None]
    ) -> list[np.ndarray]:
        """Replace each block by its gradient and call `finish` on it. Return the weights' gradients."""


def _blocks(x: np.ndarray, given: Any, products: Products, first: int, last: int) -> Iterator[tuple[int, np.ndarray]]:
    room = writing(torch.empty(products.height, x.shape[1], dtype=products.dtype))
    for start in range(first, last, len(room)):
        h = room[: last - start]
        transform_rows(start, x[start : start + len(h)], *given, h)
        yield start, h


def _ranges(rows: int, weights: Sequence[Tensor], products: Products) -> list[int]:
    return threads.few_ranges(rows, 4 * len(weights[0]) + sum(map(Tensor.numel, weights)) // 32, products.height)


def multiply(
    kind: type[Products], x: Tensor, how: Transform, weights: Sequence[Tensor], rows: Sequence[int]
) -> list[Tensor]:
    """H[:n]·W for each W and n, where H is x transformed."""
    source, given, products = reading(x), settings(how, x.shape[1]), kind(weights, x.dtype, rows, backward=False)
    outs = [empty(count, weight.shape[1], dtype=x.dtype) for weight, count in zip(weights, rows, strict=True)]
    targets = [writing(out) for out in outs]
    threads.run(
        lambda first, last: products.multiply(_blocks(source, given, products, first, last), targets),
        _ranges(max(rows), weights, products),
    )
    return outs


def backward(
    kind: type[Products], x: Tensor, how: Transform, weights: Sequence[Tensor], gradients: Sequence[Tensor], out: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """The column sums of `normalization.transform_backward`, and the gradient of each weight.

    The gradient of x goes to `out`, which may be one of `gradients`.
    """
    changes = [reading(gradient) for gradient in gradients]
    source, target, given = reading(x), writing(out), settings(how, x.shape[1])
    products = kind(weights, x.dtype, [len(change) for change in changes], backward=True)

    def over_range(first: int, last: int) -> list[np.ndarray]:
        column_sums = np.zeros((2, x.shape[1]), np.float32)

        def finish(start: int, by_h: np.ndarray) -> None:
            rows = slice(start, start + len(by_h))
            backward_rows(start, source[rows], *given, reading(by_h), target[rows], *column_sums)

        return [column_sums, *products.backward(_blocks(source, given, products, first, last), changes, finish)]

    column_sums, *by_weights = map(torch.from_numpy, threads.add_up(over_range, _ranges(len(x), weights, products)))
    return column_sums, by_weights
