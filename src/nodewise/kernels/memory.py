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

_spares: ContextVar[dict[int, np.ndarray] | None] = ContextVar("spares", default=None)


def empty(*shape: int, dtype: torch.dtype = torch.float32, device: torch.device = CPU) -> Tensor:
    """An uninitialised tensor. NumPy asks for huge pages and PyTorch doesn't, which makes a first write 7× faster."""
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE or device != CPU:
        return torch.empty(shape, dtype=dtype, device=device)
    spares = _spares.get()
    buffer = _take(spares or {}, size + _CACHE_LINE)
    start = -buffer.ctypes.data % _CACHE_LINE
    aligned = buffer[start : start + size]
    if spares is not None:
        weakref.finalize(aligned, spares.__setitem__, id(buffer), buffer)
    storage = torch.from_numpy(aligned).untyped_storage()
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return torch.empty(0, dtype=dtype).set_(storage, 0, shape, strides)  # Autograd forbids writing to a view.


def empty_like(like: Tensor, *shape: int) -> Tensor:
    """Of this shape, with the other's type and device."""
    return empty(*shape, dtype=like.dtype, device=like.device)


def _take(spares: dict[int, np.ndarray], size: int) -> np.ndarray:
    """A spare buffer of about this size. Failing that, a new one, for which spares of as many bytes are freed."""
    sizes = sorted((len(buffer), key) for key, buffer in list(spares.items()))
    for length, key in sizes:
        if size <= length <= 2 * size:
            return spares.pop(key)
    freed = 0
    for length, key in sizes:
        if freed < size and length < size:
            freed += len(spares.pop(key))
    return np.empty(size, np.uint8)


@contextmanager
def recycling() -> Iterator[None]:
    """Within this, `empty` reuses the memory of its dead tensors, which saves the system from zeroing fresh pages."""
    spares: dict[int, np.ndarray] = {}
    token = _spares.set(spares)
    try:
        yield
    finally:
        _spares.reset(token)
        spares.clear()


def writing(tensor: Tensor) -> np.ndarray:
    """The memory of a contiguous tensor."""
    tensor = tensor.detach()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def reading(values: Tensor | np.ndarray) -> np.ndarray:
    """A contiguous, read-only array. Numba would compile a kernel again for each other kind."""
    array = writing(values.contiguous()) if isinstance(values, Tensor) else np.ascontiguousarray(values).view()
    array.flags.writeable = False
    return array
