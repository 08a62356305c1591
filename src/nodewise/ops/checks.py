"""What must hold before a tensor reaches a kernel, since kernels check nothing."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nodewise.errors import InputError


def check_matrix(
    x: Tensor, name: str, rows: int | None = None, columns: int | None = None, device: torch.device | None = None
) -> None:
    if x.dtype not in (torch.float32, torch.bfloat16):
        raise InputError(f"{name} must be float32 or bfloat16, not {x.dtype}.")
    if device is not None and x.device != device:
        raise InputError(f"{name} is on {x.device}, and the other operand on {device}. Move both to one device.")
    if x.layout != torch.strided:
        raise InputError(f"{name} must be dense. Sparse features go through `as_features` and `project`.")
    if x.ndim != 2 or rows not in (None, x.shape[0]) or columns not in (None, x.shape[1]):
        expected = ", ".join("any" if size is None else str(size) for size in (rows, columns))
        raise InputError(f"{name} must have the shape ({expected}), not {tuple(x.shape)}.")


def check_heads(x: Tensor, heads: int) -> None:
    if heads < 1 or x.shape[1] % heads:
        raise InputError(f"{x.shape[1]} columns don't divide into {heads} heads.")


def check_target(into: Tensor, rows: int, columns: int, x: Tensor) -> None:
    check_matrix(into, "into", rows, columns, x.device)
    if into.dtype != x.dtype or not into.is_contiguous() or into is x:
        raise InputError(f"into must be a contiguous tensor of {x.dtype}, other than x.")


def check_products(shape: Sequence[int], device: torch.device, weights: Sequence[Tensor], rows: Sequence[int]) -> None:
    """Each weight multiplies that many first rows of a matrix of this shape."""
    for weight, count in zip(weights, rows, strict=True):
        check_matrix(weight, "A weight", device=device)
        if weight.shape[0] != shape[1] or not 0 <= count <= shape[0]:
            raise InputError(f"The layer takes {weight.shape[0]} columns for {count:,} nodes; x is {tuple(shape)}.")


def check_rate(rate: float) -> None:
    if not 0 <= rate < 1:
        raise InputError(f"A dropout rate must be at least 0 and below 1, not {rate}.")
