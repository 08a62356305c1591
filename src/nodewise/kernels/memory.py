"""Tensors as kernels see them. NumPy has no bfloat16, so it crosses as uint16."""

import math

import numpy as np
import torch
from torch import Tensor

_CACHE_LINE = 64
_HUGE = 4 * 2**20


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """An uninitialised tensor. NumPy asks for huge pages and PyTorch doesn't, which makes a first write 7× faster."""
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE:
        return torch.empty(shape, dtype=dtype)
    buffer = np.empty(size + _CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE
    storage = torch.from_numpy(buffer[start : start + size]).untyped_storage()
    return torch.empty(0, dtype=dtype).set_(storage, 0, shape)  # Autograd forbids writing to a view.


def writing(tensor: Tensor) -> np.ndarray:
    """The memory of a contiguous tensor."""
    tensor = tensor.detach()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def reading(values: Tensor | np.ndarray) -> np.ndarray:
    """A contiguous, read-only array. Numba would compile a kernel again for each other kind."""
    array = writing(values.contiguous()) if isinstance(values, Tensor) else np.ascontiguousarray(values).view()
    array.flags.writeable = False
    return array
