"""Lets the kernel tests, which make their tensors on the CPU, run on any back end."""

from dataclasses import replace

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from nodewise.kernels import backends, stock
from nodewise.kernels.devices import upload
from nodewise.kernels.rows import Rows

each_back_end = pytest.mark.usefixtures("back_end")
numba_only = pytest.mark.parametrize("back_end", ["numba"], indirect=True)


def use(name, monkeypatch):
    """With a GPU, the GPU's back ends run there. Without one, Triton's kernels run in its interpreter."""
    if name == "triton":
        pytest.importorskip("triton")
    backend = backends.named(name)
    monkeypatch.setattr(stock, "CHUNK_ELEMENTS", 5000)
    if name != "numba" and torch.cuda.is_available():
        backend = through(torch.device("cuda", 0), backend)
    elif name == "triton":  # The interpreter is slow for each program, and quick for each element.
        monkeypatch.setattr("nodewise.kernels.gpu.launching.TILE", 2**16)
        monkeypatch.setattr("nodewise.kernels.gpu.normalization.MOST_GROUPS", 2)
        _set_up_interpreter(monkeypatch)
    monkeypatch.setattr(backends, "of", lambda _: backend)


def _set_up_interpreter(monkeypatch):
    """It truncates to bfloat16, where a GPU rounds to the nearest. Its overflow checks are slow."""
    from triton.runtime import interpreter

    def convert(values, given, wanted, rounding):
        if wanted.is_bf16():
            return torch.tensor(values).bfloat16().view(torch.uint16).numpy()
        return torch.tensor(values).view(torch.bfloat16).float().numpy()

    builder = interpreter.interpreter_builder
    monkeypatch.setattr(interpreter, "_convert_float", convert)
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))


def through(device, backend):
    """The back end with each call's arguments copied to the device, and what it returns or changes copied back."""

    def remote(function):
        def call(*arguments):
            tensors = {id(each): each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)}
            copies = {key: upload(each.detach().contiguous(), device) for key, each in tensors.items()}

            def there(each):
                if isinstance(each, Rows):
                    return Rows(each.indptr, each.indices, each.num_sources, device)
                return copies.get(id(each), each)

            results = function(*tree_map(there, arguments))
            originals = {id(copy): tensors[key] for key, copy in copies.items()}
            written = arguments[0] if results is None else None
            if written is not None:
                written.copy_(copies[id(written)])

            def back(each):
                if id(each) in originals:
                    return originals[id(each)].copy_(each)
                return each.cpu() if isinstance(each, torch.Tensor) else each

            return tree_map(back, results)

        return call

    return backend._replace(**{name: remote(each) for name, each in backend._asdict().items() if callable(each)})
