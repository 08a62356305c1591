"""The processes that share one fit, over `torch.distributed`. With a single process, nothing here does anything."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from nodewise.errors import InputError

_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    local_size: int = 1
    """How many of them share this machine."""

    @property
    def leads(self) -> bool:
        """Only the leader writes."""
        return self.rank == 0

    @property
    def own(self) -> slice:
        """This rank's part of any list of work."""
        return slice(self.rank, None, self.size)

    def broadcast(self, tensor: Tensor, source: int = 0) -> Tensor:
        """Overwrite the tensor with the source rank's."""
        if self.size > 1:
            with _contact():
                dist.broadcast(tensor, source)
        return tensor

    def _reduce(self, tensor: Tensor, how: dist.ReduceOp.RedOpType = dist.ReduceOp.SUM) -> Tensor:
        if self.size > 1:
            with _contact():
                dist.all_reduce(tensor, how)
        return tensor

    def least(self, value: float) -> float:
        """What all agree on, where their clocks or their machines differ."""
        if self.size == 1:
            return value
        return self._reduce(torch.tensor(value, dtype=torch.float64), dist.ReduceOp.MIN).item()

    def leaders_bytes(self, content: bytes) -> bytes:
        if self.size == 1:
            return content
        buffer = bytearray(content if self.leads else int(self.broadcast(torch.tensor(0))))
        if self.leads:
            self.broadcast(torch.tensor(len(buffer)))
        if buffer:
            self.broadcast(torch.frombuffer(buffer, dtype=torch.uint8))
        return bytes(buffer)

    def share_random_state(self) -> None:
        if self.size > 1:
            torch.set_rng_state(self.broadcast(torch.get_rng_state()))

    def average(self, buffers: Sequence[Tensor]) -> None:
        """Counters take the leader's value."""
        for buffer in buffers:
            self._reduce(buffer).div_(self.size) if buffer.is_floating_point() else self.broadcast(buffer)

    def check_same(self, identity: str) -> None:
        """Refuse, on every rank, a job that differs between them."""
        if not self.least(self.leaders_bytes(identity.encode()) == identity.encode()):
            raise InputError("The processes of this job differ in their data, recipe or version. Give all the same.")

    def pool_gradients(self, parameters: Sequence[Tensor], loss: Tensor | None, nodes: int) -> Tensor:
        """Turn each rank's gradient and loss, means over its own `nodes`, into the means over all ranks' nodes."""
        loss = parameters[0].new_zeros(()) if loss is None else loss
        if self.size == 1:
            return loss
        parts = [loss.new_zeros(each.numel()) if each.grad is None else each.grad.flatten() for each in parameters]
        parts += [loss.new_tensor([each.grad is not None for each in parameters]), loss[None], loss.new_ones(1)]
        totals = self._reduce(torch.cat(parts).mul_(nodes))
        *gradients, uses, mean, _ = (totals / totals[-1]).split([len(part) for part in parts])
        # Reading `uses` would make a GPU wait, so it is read only if this rank lacks a gradient.
        lacks = any(each.grad is None for each in parameters)
        in_use = uses.tolist() if lacks else [True] * len(parameters)
        for parameter, gradient, used in zip(parameters, gradients, in_use, strict=True):
            parameter.grad = gradient.view_as(parameter) if used else None
        return mean[0]


_ALONE = Ranks()
_current: ContextVar[Ranks] = ContextVar("ranks", default=_ALONE)


def current() -> Ranks:
    return _current.get()


@contextmanager
def joined(wanted: bool = True) -> Iterator[Ranks]:
    """Within this, fits and predictions are shared with the other processes that torchrun started.

    Every one of them must make the same calls. A process group that is already there is used as it is.
    """
    starts = not dist.is_initialized()
    if not wanted or current().size > 1 or (starts and int(os.environ.get("WORLD_SIZE", 1)) == 1):
        yield current()
        return
    if starts:
        backend = "cpu:gloo,cuda:nccl" if dist.is_nccl_available() and torch.cuda.is_available() else "gloo"
        with _contact():
            dist.init_process_group(backend, timeout=timedelta(seconds=_timeout()))
    token = _current.set(Ranks(dist.get_rank(), dist.get_world_size(), int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
    try:
        yield current()
    finally:
        _current.reset(token)
        if starts:
            dist.destroy_process_group()


def _timeout() -> int:
    given = os.environ.get("NODEWISE_TIMEOUT", str(_TIMEOUT_SECONDS))
    if not given.isdigit() or not int(given):
        raise InputError(f"NODEWISE_TIMEOUT must be a whole number of seconds above 0, not '{given}'.")
    return int(given)


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(
            "Lost contact with another process of this job: it stopped, or kept this one waiting too long. "
            "Run the same command again, or give torchrun --max-restarts, to resume from the last checkpoint. "
            f"({str(error).splitlines()[0][-200:]})"
        ) from error
