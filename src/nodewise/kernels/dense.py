"""Dense matrix products, through PyTorch's BLAS."""

from functools import cache

import torch
from llvmlite import binding
from torch import Tensor

_ROWS_AT_ONCE = 4096
_SLABS = 16


@cache
def has_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 in hardware."""
    features = binding.get_host_cpu_features()
    return bool(features.get("avx512bf16") or features.get("amx-bf16"))


def _is_native(x: Tensor) -> bool:
    """Without the hardware, PyTorch's bfloat16 product is 10 to 100 times slower than widening blocks to float32."""
    return x.dtype == torch.float32 or not x.is_cpu or has_bfloat16()


def multiply(x: Tensor, weight: Tensor, out: Tensor, add: bool) -> None:
    """out = x·weight, or out += x·weight. The weight is float32."""
    if _is_native(x):
        out.addmm_(x, weight.to(x.dtype), beta=int(add))
        return
    for part, target in zip(x.split(_ROWS_AT_ONCE), out.split(_ROWS_AT_ONCE), strict=True):
        product = part.float() @ weight
        target.copy_(product.add_(target) if add else product)


def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """xᵀ·gradient, in float32."""
    if x.dtype == torch.float32 and len(x) >= _SLABS * _ROWS_AT_ONCE:
        # BLAS shares out a product by its output, which is small here. Slabs of rows share out the long side.
        even = len(x) - len(x) % _SLABS
        left, right = (matrix[:even].unflatten(0, (_SLABS, -1)) for matrix in (x, gradient))
        return torch.bmm(left.mT, right).sum(0).addmm_(x[even:].T, gradient[even:])
    if _is_native(x):
        return (x.T @ gradient).float()
    total = torch.zeros(x.shape[1], gradient.shape[1])
    for part, change in zip(x.split(_ROWS_AT_ONCE), gradient.split(_ROWS_AT_ONCE), strict=True):
        total.addmm_(part.T.float(), change.float())
    return total
