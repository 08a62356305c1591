"""Chooses the device, the precision and the threads for a job."""

import math
import os
import re
from contextlib import AbstractContextManager

import psutil
import torch

from nodewise import ranks
from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.kernels import backends, dense, devices, processor, threads
from nodewise.nn import Shape
from nodewise.recipes import Recipe

# Sizes are in elements of one hidden layer.
_BFLOAT16_FROM = 2**21  # Smaller layers sit in the cache, where conversions cost more than they save.
_THREADS_FROM = 2**18  # Smaller layers are done before a second thread wakes.


def resolve_device(name: str) -> torch.device:
    """`auto` is the CPU, until the GPU path has passed its tests on a GPU. Under torchrun, `cuda` is one GPU each."""
    if name in ("auto", "cpu"):
        return devices.CPU
    if not (given := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise InputError(f"--device must be auto, cpu, cuda or cuda:N, not '{name}'.")
    index, count = int(given[1] or os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    if index >= count:
        cause = f"PyTorch finds {count} GPUs" if torch.version.cuda else "this build of PyTorch has no CUDA"
        raise InputError(f"The device cuda:{index} is not available: {cause}. Use --device cpu.")
    backends.of(device := torch.device("cuda", index))
    return device


def using_device(name: str | torch.device) -> AbstractContextManager[None]:
    return devices.using(resolve_device(str(name)))


def _has_bfloat16() -> bool:
    return processor.HAS_BFLOAT16 if devices.current() == devices.CPU else torch.cuda.is_bf16_supported(False)


def _layer_size(recipe: Recipe, graph: Graph) -> int:
    return graph.num_nodes * recipe.model.width * recipe.model.heads


def _weights_hint(recipe: Recipe, shape: Shape) -> int:
    """About the size of the first layer's weights. CS-GNN's are square."""
    return shape.inputs * (shape.inputs if recipe.model.kind == "cs-gnn" else recipe.model.width * recipe.model.heads)


def resolve_precision(recipe: Recipe, graph: Graph) -> str:
    precision = recipe.training.precision
    if recipe.model.kind == "custom":
        if precision == "bfloat16":
            raise InputError("Your own module is given float32 features. Leave the precision at auto.")
        return "float32"
    if precision != "auto":
        return precision
    # FLAG's steps are finer than bfloat16, and so are the gaps that CS-GNN's cut falls in.
    safe = not recipe.flag.step and recipe.model.kind != "cs-gnn"
    return (
        "bfloat16"
        if safe and ranks.current().least(_has_bfloat16()) and _layer_size(recipe, graph) >= _BFLOAT16_FROM
        else "float32"
    )


def network_threads(recipe: Recipe, shape: Shape, graph: Graph, dtype: torch.dtype) -> AbstractContextManager[None]:
    """One thread for a job too small to share out. Otherwise the kernels get them, if they do its products too."""
    small = max(_layer_size(recipe, graph), 8 * graph.num_entries, _weights_hint(recipe, shape)) < _THREADS_FROM
    built_in = recipe.model.kind != "custom"
    in_kernels = built_in and devices.current() == devices.CPU and dense.is_tiled(torch.empty(0, dtype=dtype))
    return threads.using(1 if small and built_in else None, spare_pytorch=in_kernels)


def threads_of_rank() -> int | None:
    """torchrun gives each process one thread. Each takes an equal share of its machine's cores instead."""
    team, usable = ranks.current(), len(os.sched_getaffinity(0)) if psutil.LINUX else math.inf
    cores = min(psutil.cpu_count(logical=False) or 1, usable)
    return max(1, int(cores) // team.local_size) if team.size > 1 else None


def using_threads(count: int | None) -> AbstractContextManager[None]:
    if count is not None and count < 1:
        raise InputError(f"--threads must be at least 1, not {count}.")
    return threads.using(count)
