"""A stand-in for a GPU, so that a machine without one can test what goes where.

Its tensors say that they are on another device, and compute on the CPU. As on a GPU, they can't be mixed with host
tensors or read by NumPy. A CUDA graph is a list of the recorded operations, run again on the same memory.
It shows nothing about speed, races or CUDA's own rules.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from nodewise.kernels import backends

DEVICE = torch.device("meta")
aten = torch.ops.aten


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        remote = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        remote.held = values
        return remote

    def __repr__(self):
        return f"Remote({self.held})"

    def record_stream(self, _):
        pass

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        remotes = {id(each.held): each for each in tensors if isinstance(each, Remote)}
        from_host = any(not isinstance(each, Remote) and each.ndim for each in tensors)
        if from_host and operation not in (aten.copy_.default, aten._to_copy.default):
            raise RuntimeError(f"{operation} was given tensors on two devices")
        args, kwargs = tree_map_only(Remote, lambda each: each.held, (args, dict(kwargs or {})))
        target = kwargs.pop("device", None) or DEVICE
        result = operation(*args, **kwargs)
        if Recording.current is not None:
            assert not from_host, "A CUDA graph can't record a copy from the host"
            assert target == DEVICE, "A CUDA graph can't record a copy to the host"
            assert not waits(operation, args), "A CUDA graph can't wait for a value"
            Recording.current.steps.append((operation, args, kwargs, result))
        if target != DEVICE or (operation is aten.copy_.default and id(result) not in remotes):
            return result
        return tree_map_only(torch.Tensor, lambda each: remotes[id(each)] if id(each) in remotes else cls(each), result)


def waits(operation, args):
    """Whether the host needs a tensor's values to go on."""
    if operation in (aten.index.Tensor, aten.index_put_.default):
        return any(each is not None and each.dtype == torch.bool for each in args[1])
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags))


class HostReads(TorchDispatchMode):
    """Lists the operations that bring values from a GPU, real or not, to the host."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        remote = any(isinstance(each, torch.Tensor) and not each.is_cpu for each in tree_leaves(args))
        if remote and (waits(operation, args) or (isinstance(result, torch.Tensor) and result.is_cpu)):
            self.seen.append(operation)
        return result


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if (kwargs or {}).get("device") == DEVICE:
            return Remote.__torch_dispatch__(operation, types, args, kwargs)
        return operation(*args, **(kwargs or {}))


class Recording:
    current = None

    def __init__(self):
        self.steps, self.ran_while_recorded = [], True

    def replay(self):
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            for operation, args, kwargs, recorded in [] if self.ran_while_recorded else self.steps:
                result = operation(*args, **kwargs)
                if not (operation.is_view or operation._schema.is_mutable):
                    for old, new in zip(tree_leaves(recorded), tree_leaves(result), strict=True):
                        old.copy_(new)
        self.ran_while_recorded = False


@contextmanager
def _recording(graph, stream):
    Recording.current = graph
    try:
        yield
    finally:
        Recording.current = None


def _pinned(values):
    assert Recording.current is None, "A CUDA graph can't record a copy from the host"
    return SimpleNamespace(to=lambda *_, **__: Remote(values.clone()))


@contextmanager
def installed(monkeypatch, backend):
    stream = SimpleNamespace(synchronize=lambda: None, wait_stream=lambda _: None)
    cuda = {
        "Stream": lambda _: stream,
        "current_stream": lambda _: stream,
        "stream": nullcontext,
        "device": nullcontext,
        "manual_seed": lambda _: None,
        "get_rng_state": lambda _: None,
        "mem_get_info": lambda _: (2**33, 2**33),
        "memory_reserved": lambda: 0,
        "is_bf16_supported": lambda _: True,
        "CUDAGraph": Recording,
        "graph": _recording,
    }
    for name, stand_in in cuda.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    # This device draws from the CPU's generator, which PyTorch wouldn't restore after recomputing on "meta".
    fork_rng = torch.random.fork_rng
    monkeypatch.setattr(torch.random, "fork_rng", lambda *_, enabled=True, **__: fork_rng([], enabled))
    monkeypatch.setattr(torch.Tensor, "pin_memory", _pinned)
    monkeypatch.setattr(backends, "of", lambda device: backend if device == DEVICE else backends.named("numba"))
    with _Factories():
        yield DEVICE
