"""Tensors as kernels see them. NumPy has no bfloat16, so it crosses as uint16."""

import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from nodewise.kernels.devices import CPU

_CACHE_LINE = 64
_HUGE = 4 * 2**20
_LOOSEST_FIT = 1.15  # Of a reused buffer to its tensor.


class _Pool:
    """Buffers that wait for another tensor of about their size."""

    def __init__(self) -> None:
        self.spares: dict[int, np.ndarray] = {}
        self.held = self.most_used = 0

    def take(self, size: int) -> np.ndarray:
        """A spare buffer. Failing that, a new one; spares beyond the most that was ever in use at once are freed."""
        lengths = {key: len(buffer) for key, buffer in list(self.spares.items())}
        if fitting := [(length, key) for key, length in lengths.items() if size <= length <= _LOOSEST_FIT * size]:
            return self.spares.pop(min(fitting)[1])
        self.held += size
        self.most_used = max(self.most_used, self.held - sum(lengths.values()))
        for key in lengths:
            if self.held - lengths[key] > self.most_used:
                self.held -= len(self.spares.pop(key))
        return np.empty(size, np.uint8)


_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)


def empty(*shape: int, dtype: torch.dtype = torch.float32, device: torch.device = CPU) -> Tensor:
    """An uninitialised tensor. NumPy asks for huge pages and PyTorch doesn't, which makes a first write 7× faster."""
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE or device != CPU:
        return torch.empty(shape, dtype=dtype, device=device)
    pool = _pool.get()
    buffer = (pool or _Pool()).take(size + _CACHE_LINE)
    start = -buffer.ctypes.data % _CACHE_LINE
    used = buffer[start : start + size]
    if pool:
        weakref.finalize(used, pool.spares.__setitem__, id(buffer), buffer)
    storage = torch.from_numpy(used).untyped_storage()
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return torch.empty(0, dtype=dtype).set_(storage, 0, shape, strides)  # Autograd forbids writing to a view.


def aligned(*shape: int) -> np.ndarray:
    """Uninitialised float32 room for a kernel. PyTorch aligns it to cache lines, and NumPy doesn't."""
    return torch.empty(shape, dtype=torch.float32, device=CPU).numpy()


def empty_like(like: Tensor, *shape: int) -> Tensor:
    """Of this shape, with the other's type and device."""
    return empty(*shape, dtype=like.dtype, device=like.device)


@contextmanager
def recycling() -> Iterator[None]:
    """Within this, `empty` reuses the memory of its dead tensors, which saves the system from zeroing fresh pages."""
    # For small tensors too: once it has freed a block of this size, glibc keeps twice as much free memory for reuse.
    np.empty(30 * 2**20, np.uint8)
    token = _pool.set(pool := _Pool())
    try:
        yield
    finally:
        _pool.reset(token)
        pool.spares.clear()


def writing(tensor: Tensor) -> np.ndarray:
    """The memory of a contiguous tensor."""
    tensor = tensor.detach() if tensor.requires_grad else tensor
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def reading(values: Tensor | np.ndarray) -> np.ndarray:
    """A contiguous, read-only array. Numba would compile a kernel again for each other kind."""
    array = writing(values.contiguous()) if isinstance(values, Tensor) else np.ascontiguousarray(values).view()
    array.setflags(write=False)
    return array
