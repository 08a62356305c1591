"""Memory and threads."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from engine import references as plain

from nodewise import ops
from nodewise.kernels import processor, threads
from nodewise.kernels.memory import empty, reading, recycling
from nodewise.nn import Network, Shape
from nodewise.recipes import Recipe

LARGE = 2**20  # Smaller tensors are left to PyTorch.

GAT_STEP = """
import numpy as np, torch
from nodewise.graph import Graph
from nodewise.nn import GATConv

pairs = np.random.default_rng(0).choice(2000 * 1999 // 2, 500_000, replace=False)
graph = Graph.from_edges(*(ends[pairs] for ends in np.triu_indices(2000, 1)), 2000)
x = torch.randn(2000, 750, requires_grad=True)
GATConv(750, 250, 3, edge_dropout=0.1, attention_dropout=0.1)(graph, x).square().sum().backward()
assert graph.num_edges == 500_000 and x.grad.isfinite().all()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Reads the peak from /proc, as getrusage counts the parent's")
def test_attention_holds_no_vector_for_each_edge():
    result = subprocess.run([sys.executable, "-c", GAT_STEP], capture_output=True, text=True, check=True)
    assert int(result.stdout) * 1024 < 2**30


@recycling()
def test_recycling_reuses_dead_memory():
    address = empty(LARGE).fill_(3).data_ptr()
    again = empty(LARGE)
    assert again.data_ptr() == address
    assert (again == 3).all()


@pytest.mark.parametrize(
    "keep",
    [lambda x: x[5:], torch.Tensor.detach, torch.Tensor.numpy, reading, lambda x: x.view(torch.int32)],
    ids=["slice", "detached", "numpy", "reading", "retyped"],
)
def test_recycling_spares_memory_that_a_view_still_holds(keep):
    with recycling():
        view = keep(empty(LARGE).zero_())
        empty(LARGE).fill_(1)
    assert not view.any()


@recycling()
def test_recycling_spares_what_autograd_saved():
    weight = torch.ones(1, requires_grad=True)
    total = (empty(LARGE).fill_(1) * weight).sum()
    empty(LARGE).zero_()
    total.backward()
    assert weight.grad == LARGE


@recycling()
def test_live_tensors_never_overlap():
    generator, live = np.random.default_rng(0), {}
    for step in range(60):
        live[generator.integers(5)] = step, empty(int(generator.integers(LARGE, 3 * LARGE))).fill_(step)
        assert all(tensor[0] == tensor[-1] == mark for mark, tensor in live.values())


def test_recycling_holds_little_more_than_was_in_use_at_once():
    tracemalloc.start()
    with recycling():
        for step in range(30):
            empty(int(LARGE * 1.2 ** (step % 12)))
        held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2.1 * 4 * LARGE * 1.2**11


def test_the_ranges_cover_every_row_once():
    indptr = np.cumsum([0, 0, 10**6, 0, 0, *[3] * 500, 0, 0])
    for bounds in threads.edge_ranges(indptr, 64), threads.even_ranges(506, 10**5), threads.even_ranges(506, 10**5, 32):
        assert len(bounds) > 3
        assert [row for rows in threads.run(range, bounds) for row in rows] == list(range(506))


def kernel_results(graph):
    """Through every threaded kernel."""
    torch.manual_seed(0)
    shapes = (3000, 192), (192,), (192, 130), (3000, 2)
    x, scale, weight, scores = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    statistics = ops.BatchStatistics(torch.zeros(192), torch.ones(192), training=True)
    (h,) = ops.norm_activate_dropout(x, statistics, scale, rate=0.3).products([weight], [3000], skip_zeros=True)
    (h,) = ops.project(ops.norm_activate_dropout(ops.project(h, [weight[:130]])[0], activation="elu"), [weight[:130]])
    by_edge = ops.edge_dots(graph, h, h, 2) / 1e4
    shares = ops.attention_coefficients(graph, by_source=scores, by_edge=by_edge, edge_dropout=0.2, dropout=0.2)
    pooled = ops.aggregate_max(graph, ops.aggregate(graph, h, shares))
    out = ops.norm_activate_dropout(pooled.repeat(1, 2), "layer", rate=0.3).tensor
    return out, *torch.autograd.grad(out, inputs, torch.randn(out.shape))


@pytest.mark.skipif(not processor.IS_X86, reason="The sums of BLAS may follow the number of threads")
@pytest.mark.parametrize("count", [2, 5])
def test_results_do_not_depend_on_the_number_of_threads(count):
    alone = kernel_results(plain.large_graph())
    torch.set_num_threads(count)
    assert all(map(torch.equal, alone, kernel_results(plain.large_graph())))
    assert torch.get_num_threads() == count


@pytest.mark.parametrize("kind", ["gcn", "gat"])
def test_recycling_changes_no_gradient(kind):
    graph = plain.random_graph(8200, 20_000)
    model = {"kind": kind, "layers": 3, "width": 128, "norm": "batch", "skip": True, "residual": True}
    recipe = Recipe.from_dict({"model": model, "dropout": {"hidden": 0.5, "edge": 0.1}})

    def gradients(context):
        torch.manual_seed(0)
        network, x = Network(recipe, Shape(8, 3)), torch.randn(8200, 8)
        with context:
            for _ in range(2):
                network(graph, x).square().mean().backward()
        return [parameter.grad for parameter in network.parameters()]

    assert all(map(torch.equal, gradients(nullcontext()), gradients(recycling())))


def test_overlapping_calls_leave_pytorchs_threads_as_they_were():
    def in_new_thread(call):
        with ThreadPoolExecutor(1) as worker:
            return worker.submit(call).result()

    torch.set_num_threads(3)
    first, second = threads.using(spare_pytorch=True), threads.using(spare_pytorch=True)
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        other.submit(second.__exit__, None, None, None).result()
    assert in_new_thread(torch.get_num_threads) == torch.get_num_threads() == 3
