"""What must hold before a tensor reaches a kernel, since kernels check nothing."""

import torch
from torch import Tensor

from nodewise.errors import InputError


def check_matrix(x: Tensor, name: str, rows: int | None = None, columns: int | None = None) -> None:
    if x.dtype not in (torch.float32, torch.bfloat16) or not x.is_cpu:
        raise InputError(f"{name} must be float32 or bfloat16 on the CPU, not {x.dtype} on {x.device}.")
    if x.ndim != 2 or rows not in (None, x.shape[0]) or columns not in (None, x.shape[1]):
        expected = ", ".join("any" if size is None else str(size) for size in (rows, columns))
        raise InputError(f"{name} must have the shape ({expected}), not {tuple(x.shape)}.")


def check_heads(x: Tensor, heads: int) -> None:
    if heads < 1 or x.shape[1] % heads:
        raise InputError(f"{x.shape[1]} columns don't divide into {heads} heads.")


def check_target(into: Tensor, rows: int, columns: int, dtype: torch.dtype) -> None:
    check_matrix(into, "into", rows, columns)
    if into.dtype != dtype or not into.is_contiguous():
        raise InputError(f"into must be a contiguous tensor of {dtype}.")


def check_rate(rate: float) -> None:
    if not 0 <= rate < 1:
        raise InputError(f"A dropout rate must be at least 0 and below 1, not {rate}.")
