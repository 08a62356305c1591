"""Dense matrix products: through `tiles`, or through PyTorch where its library has hardware that Numba can't reach."""

import torch
from torch import Tensor

from nodewise.kernels import processor, tiles


def is_tiled(x: Tensor) -> bool:
    """Not on a GPU, in bfloat16 with Intel's AMX, or in float32 on an Arm CPU, such as Apple's."""
    return x.is_cpu and (processor.IS_X86 if x.dtype == torch.float32 else not processor.HAS_AMX)


def multiply(x: Tensor, weight: Tensor, out: Tensor, add: bool) -> None:
    """out = x·weight, or out += x·weight. The weight is float32."""
    if is_tiled(x) and out.stride(1) == 1:
        tiles.multiply(x, weight, out, add)
    else:
        out.addmm_(x, weight.to(x.dtype), beta=int(add))


def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """xᵀ·gradient, in float32."""
    return tiles.weight_gradient(x, gradient) if is_tiled(x) else (x.T @ gradient).float()
