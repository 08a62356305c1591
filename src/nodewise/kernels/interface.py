"""What every back end computes.

Matrices are float32 or bfloat16, with the heads side by side. Sums, statistics and everything with one value for each
column, or for each edge and head, are float32. Dropout masks are hashes of the seed and the position, and are the same
in every back end.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from nodewise.kernels.rows import Rows

EPSILON = 1e-5
LOWEST_SCORE = -3e38  # Stands for the maximum of a row whose edges were all dropped.


class Scores(NamedTuple):
    """score = activate(source term + row term + edge term) + offset, for each edge and head.

    The activation is leaky ReLU with this slope, or ELU if that is None.
    """

    rows: Rows
    heads: int
    by_source: Tensor | None
    by_row: Tensor | None
    by_edge: Tensor | None
    offsets: Tensor | None
    slope: float | None


class Transform(NamedTuple):
    """dropout(activate(x̂ · scale + shift)), where x̂ is `x - centre`, with each row then standardised if `by_row`."""

    centre: Tensor | None
    scale: Tensor | None
    shift: Tensor | None
    by_row: bool
    slope: float | None
    dropout: float
    seed: Tensor | None


class Backend(NamedTuple):
    name: str
    weighted_sum: Callable[..., Tensor]
    """(rows, weights, x, base, out, shared): out[i, h] = base[i, h] + Σ weights[e, h] · x[source of e, h] over the
    edges e of row i. `base` and `out` may be None, or the same. If `shared`, every head reads the whole row of x."""
    edge_dots: Callable[[Rows, Tensor, Tensor, int], Tensor]
    """(rows, by_row, by_source, heads): by_row[row of e, h] · by_source[source of e, h]. Heads may share a source."""
    maximum: Callable[[Rows, Tensor, Tensor], tuple[Tensor, Tensor]]
    """(rows, present, x): each column's maximum over the sources whose `present` is not 0, and that source; 0 and −1
    if there is none."""
    route_to_winners: Callable[[Tensor, Tensor, int], Tensor]
    """(gradient, winners, sources): the backward pass of `maximum`."""
    softmax: Callable[[Scores, Tensor | None, float, float, Tensor | None], tuple[Tensor, Tensor]]
    """(scores, factors, edge dropout, dropout, seed): the softmax over each row's remaining edges, and the
    coefficients: that softmax after dropout, times each edge's factor."""
    softmax_backward: Callable[[Scores, Tensor, Tensor, Tensor], tuple[Tensor | None, Tensor, Tensor]]
    """(scores, softmax, coefficients, their gradient): the gradients of the source, row and edge terms."""
    around_rank: Callable[[Tensor, Tensor], Tensor]
    """(values, rank): the two that sorting would put at rank − 1 and rank, or else at the nearest end."""
    moment_sums: Callable[[Tensor, Tensor], Tensor]
    """(x, origin): each column's sum of x − origin, and of its square, as two rows."""
    transform: Callable[[Tensor, Transform], Tensor]
    transform_backward: Callable[[Tensor, Transform, Tensor], tuple[Tensor, Tensor]]
    """(x, how, gradient): the gradient of x, and those of the shift and the scale as two rows."""
    subtract_line: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], None]
    """(out, x, centre, slope, level): out −= (x − centre) · slope + level."""
    forms: tuple[str, ...] = ()
    """The attributes of `Rows` that it reads on a GPU."""
    fuses: bool = False
    """Whether the products of `fused` go with it."""
    replays: bool = False
    """Whether to record small steps as CUDA graphs."""


def drop_below(rate: float) -> int:
    """Dropout removes the elements whose draw's top 24 bits are less than this."""
    return int(np.float32(rate) * 2**24)
