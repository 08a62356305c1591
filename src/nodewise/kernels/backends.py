"""Chooses the kernels for a device."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import torch

from nodewise.errors import InputError
from nodewise.kernels.interface import Backend

_MODULES = {"numba": "cpu", "torch": "stock", "triton": "gpu"}
_GPU_DEFAULT = "torch"  # Until the Triton kernels have passed their tests on a real GPU.


def of(device: torch.device) -> Backend:
    if device.type == "cpu":
        return named("numba")
    if device.type != "cuda":
        raise InputError(f"nodewise runs on the CPU and on CUDA, not on {device}.")
    name = os.environ.get("NODEWISE_BACKEND") or _GPU_DEFAULT
    if name not in ("torch", "triton"):
        raise InputError(f"NODEWISE_BACKEND chooses the GPU's kernels. It must be torch or triton, not '{name}'.")
    return named(name)


@cache
def named(name: str) -> Backend:
    if name == "triton" and not find_spec("triton"):
        raise InputError("NODEWISE_BACKEND is triton, which is not installed. Install it, or unset the variable.")
    return import_module(f"nodewise.kernels.{_MODULES[name]}").BACKEND
