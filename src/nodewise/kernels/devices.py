"""Which device a job runs on, and how arrays get there."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")

_MOST_PINNED = 2**29  # Bytes. PyTorch keeps pinned memory for reuse, and a whole graph's features go only once.

_current: ContextVar[torch.device] = ContextVar("device", default=CPU)


def current() -> torch.device:
    return _current.get()


@contextmanager
def using(device: torch.device) -> Iterator[None]:
    """Within this, networks and propagation run on the device."""
    token = _current.set(device)
    try:
        with torch.cuda.device(-1 if device == CPU else device.index):
            yield
    except torch.OutOfMemoryError as error:
        raise MemoryError("The GPU ran out of memory. Give a lower --memory, or use --device cpu.") from error
    finally:
        _current.reset(token)


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A host array as a tensor on the device. On the CPU it shares the array's memory, even if that is read-only.

    The copy to a GPU has a stream of its own, so it neither waits for the kernels there nor holds them up.
    """
    if isinstance(values, np.ndarray):
        array = np.require(values, requirements="C")
        values = torch.from_numpy(array) if array.flags.writeable else torch.from_dlpack(array)
    if device == CPU:
        return values
    stream = side_stream(device, "copies")
    with torch.cuda.stream(stream):
        moved = (values.pin_memory() if values.nbytes <= _MOST_PINNED else values).to(device, non_blocking=True)
    stream.synchronize()
    moved.record_stream(torch.cuda.current_stream(device))
    return moved


@cache
def side_stream(device: torch.device, purpose: str) -> Any:
    return torch.cuda.Stream(device)


def next_seed(device: torch.device = CPU) -> Tensor:
    """A seed for random draws, from PyTorch's generator. It stays on the device, so a replayed step gets a new one."""
    return torch.randint(2**31, (), device=device)


def follow_host_generator(device: torch.device) -> None:
    """Seed a GPU's generator from the CPU's, which is the one that checkpoints save and that ranks share."""
    if device != CPU:
        torch.cuda.manual_seed(int(next_seed()))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from this seed for a while, and leave the caller's generators as they were."""
    device = current()
    saved = None if device == CPU else torch.cuda.get_rng_state(device)
    try:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        if saved is not None:
            torch.cuda.set_rng_state(saved, device)
