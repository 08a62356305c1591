"""The size of tiles, and the launch of a kernel."""

from typing import Any

import torch
import triton
from torch import Tensor

TILE = 2048  # Elements that a program holds at once: 16 for each thread.
DEPTH = 8  # Entries of a segment that are read at once.
_WIDEST = 128


def lanes(width: int, most: int = _WIDEST) -> int:
    """The columns of a tile: a power of two."""
    return min(most, triton.next_power_of_2(max(1, width)))


def lines(elements_each: int) -> int:
    """How many rows, edges or segments fit in a tile."""
    return max(1, TILE // elements_each)


def launch(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """Kernels address tensors by flat offset. Outputs are contiguous already, so only an input is ever copied."""
    if programs:
        flat = [each.contiguous() if isinstance(each, Tensor) else each for each in arguments]
        with torch.cuda.device_of(next(each for each in flat if isinstance(each, Tensor))):
            kernel[(programs,)](*flat, **constants)
