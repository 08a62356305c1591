"""Helpers for kernels. A pointer or a slope that is None selects its branch when the kernel is compiled."""

import triton
import triton.language as tl

from nodewise.kernels import scalars

_GOLDEN = tl.constexpr(scalars.GOLDEN)
_FIRST_MIX = tl.constexpr(scalars.FIRST_MIX)
_SECOND_MIX = tl.constexpr(scalars.SECOND_MIX)


@triton.jit
def draw(key: tl.tensor, index: tl.tensor) -> tl.tensor:
    """32 random bits that depend on `key` and `index` alone."""
    bits = key.to(tl.uint32) + index.to(tl.uint32) * tl.full((), _GOLDEN, tl.uint32)
    bits = (bits ^ (bits >> 16)) * tl.full((), _FIRST_MIX, tl.uint32)
    bits = (bits ^ (bits >> 15)) * tl.full((), _SECOND_MIX, tl.uint32)
    return bits ^ (bits >> 16)


@triton.jit
def survives(key: tl.tensor, index: tl.tensor, drop_below: tl.tensor) -> tl.tensor:
    return (draw(key, index) >> 8).to(tl.int32) >= drop_below


@triton.jit
def activate(x: tl.tensor, slope: tl.tensor) -> tl.tensor:
    if slope is None:  # noqa: SIM108
        below = tl.exp(x) - 1
    else:
        below = x * slope
    return tl.where(x > 0, x, below)


@triton.jit
def activation_slope(x: tl.tensor, slope: tl.tensor) -> tl.tensor:
    if slope is None:  # noqa: SIM108
        below = tl.exp(x)
    else:
        below = tl.zeros_like(x) + slope
    return tl.where(x > 0, 1.0, below)


@triton.jit
def own_lines(block: tl.tensor, LINES: tl.constexpr) -> tl.tensor:
    """The numbers of a block's rows, edges or segments. They have 64 bits, as offsets pass 2³¹."""
    return block.to(tl.int64) * LINES + tl.arange(0, LINES)
