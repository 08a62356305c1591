"""Compare an epoch with the least time that this CPU's matrix rate and memory bandwidth allow.

    python benchmarks/floor.py DATA RECIPE [--precision bfloat16|float32]

The rate is the better of nodewise's and PyTorch's on a product that fits the cache, and the bandwidth that of adding to
a large array in place. A product's floor counts the multiply-adds that it can't skip. Any other kernel's counts each of
its matrices once, as if every gathered row were already in the cache. Run nothing else meanwhile.
"""

import argparse
import time
import timeit
from collections import Counter
from unittest.mock import patch

import numpy as np
import torch

import nodewise as nw
from nodewise.kernels import cpu, dense, fused, normalization, rectified, threads

EPOCHS = 6
GROUPS = {
    "Aggregation and edge dots": ["weighted_sum", "edge_dots"],
    "Attention's softmax": ["softmax", "softmax_backward"],
    "Norm, activation and dropout, unfused": ["moment_sums", "transform", "transform_backward", "subtract_line"],
}


def matrix_rate(dtype):
    """In multiply-adds a second."""
    x, weight, out = torch.randn(6144, 512).to(dtype), torch.randn(512, 1024), torch.empty(6144, 1024, dtype=dtype)
    calls = lambda: dense.multiply(x, weight, out, False), lambda: torch.mm(x, weight.to(dtype), out=out)
    return len(x) * weight.numel() / min(min(timeit.repeat(call, number=1, repeat=20)) for call in calls)


def bandwidth():
    """In bytes read and written a second."""
    values = np.zeros(2**27, np.float32)

    def add(first, last):
        values[first:last] += 1

    seconds = timeit.repeat(lambda: threads.run(add, threads.even_ranges(len(values), 1)), number=1, repeat=8)
    return 2 * values.nbytes / min(seconds)


def tensor_bytes(value):
    if isinstance(value, tuple):
        return sum(map(tensor_bytes, value))
    return value.nbytes if isinstance(value, torch.Tensor) else 4 * getattr(value, "entries", 0)


def fused_terms(kind, x, how, weights, rows, backward):
    share = normalization.transform(x[::100], how).ne(0).float().mean().item() if kind is rectified.Products else 1
    return share * (1 + backward) * sum(count * each.numel() for each, count in zip(weights, rows, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("recipe")
    parser.add_argument("--precision", choices=["bfloat16", "float32"], default="float32")
    options, ends, seconds, floors = parser.parse_args(), [], Counter(), Counter()
    rates, speed = {each: matrix_rate(each) for each in {torch.float32, getattr(torch, options.precision)}}, bandwidth()
    rate = rates[getattr(torch, options.precision)]

    def timed(group, call, floor):
        def wrapper(*given, **named):
            started = time.perf_counter()
            result = call(*given, **named)
            if 0 < len(ends) < EPOCHS:
                seconds[group] += time.perf_counter() - started
                floors[group] += floor(result, *given)
            return result

        return wrapper

    def fused_floor(backward, _, kind, x, how, weights, rows, *__):
        terms = fused_terms(kind, x, how, weights, [len(each) for each in rows] if backward else rows, backward)
        return terms / (rates[torch.float32] if kind is rectified.Products else rate)

    products = [
        (dense, "multiply", lambda _, x, weight, *__: len(x) * weight.numel() / rate),
        (dense, "weight_gradient", lambda result, x, _: len(x) * result.numel() / rate),
        (fused, "multiply", lambda *given: fused_floor(False, *given)),
        (fused, "backward", lambda *given: fused_floor(True, *given)),
    ]
    for module, name, floor in products:
        patch.object(module, name, timed("Products, with what is fused", getattr(module, name), floor)).start()
    for group, names in GROUPS.items():
        for name in names:
            call = timed(group, getattr(cpu.BACKEND, name), lambda *given: tensor_bytes(tuple(set(given))) / speed)
            cpu.BACKEND = cpu.BACKEND._replace(**{name: call})
    nw.evaluate(
        nw.load(options.data), options.recipe, runs=1, epochs=EPOCHS, precision=options.precision,
        progress=lambda *_: ends.append(time.perf_counter()),
    )  # fmt: skip
    print(f"{2e-9 * rate:.0f} GFLOP/s, {speed / 1e9:.0f} GB/s")
    seconds["The rest"] = ends[EPOCHS - 1] - ends[0] - seconds.total()
    seconds["Epoch"], floors["Epoch"] = seconds.total(), floors.total()
    for group, spent in seconds.items():
        print(f"{group}: {1e3 * spent / (EPOCHS - 1):,.0f} ms, floor {1e3 * floors[group] / (EPOCHS - 1):,.0f} ms")


if __name__ == "__main__":
    main()
