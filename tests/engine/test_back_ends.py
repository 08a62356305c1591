"""What only the GPU's back ends have: rows in segments, and the same noise as the CPU's kernels."""

import numpy as np
import pytest
import torch
from engine import back_ends
from engine import references as plain
from engine.references import assert_close

from nodewise import nn, ops
from nodewise.graph import Graph
from nodewise.kernels import rows

for_gpus = pytest.mark.parametrize("name", ["torch", "triton"])


def noisy_results():
    torch.manual_seed(0)
    graph, x = plain.random_graph(20, 150, weighted=True), torch.randn(20, 5, requires_grad=True)
    layer = nn.GATConv(5, 45, 3, normalized=True, edge_dropout=0.3, attention_dropout=0.3)
    out = nn.NormActivateDropout(135, "batch", "elu", 0.4)(layer(graph, x))
    return out, *torch.autograd.grad(out, [x, layer.weight, layer.attention], torch.randn(out.shape))


@for_gpus
def test_dropout_masks_are_the_cpus_at_the_real_tile_size_and_with_three_levels_of_segments(name, monkeypatch):
    launching = pytest.importorskip("nodewise.kernels.gpu.launching")
    expected, tile = noisy_results(), launching.TILE
    back_ends.use(name, monkeypatch)
    monkeypatch.setattr(launching, "TILE", tile)
    monkeypatch.setattr(rows, "SEGMENT", 3)
    for found, wanted in zip(noisy_results(), expected, strict=True):
        assert_close(found, wanted, 1e-4)


def test_no_segment_of_a_hub_is_long():
    degrees = np.array([0, 100_000, 3, 64, 65])
    graph = Graph(np.append(0, np.cumsum(degrees)), np.zeros(degrees.sum(), int), num_sources=1)
    levels = ops.resident(graph, torch.device("cpu")).rows.levels
    assert [int(level.lengths.sum()) for level in levels] == [degrees.sum(), 1563 + 2, 25]
    assert max(int(level.lengths.max()) for level in levels) == rows.SEGMENT
    assert sorted(row for level in levels for row in level.rows[level.slots < 0].tolist()) == [0, 1, 2, 3, 4]


@back_ends.each_back_end
@pytest.mark.parametrize("dropped_edges", [False, True])
def test_the_cutoff_is_above_its_share(dropped_edges):
    values = torch.cat([torch.rand(200) + 0.01, torch.zeros(50)])[torch.randperm(250), None]
    counted = values[values > 0] if dropped_edges else values
    for share in 0.3, 0.5, 1:
        assert (counted < ops.cutoff(values, share, dropped_edges)).sum() == round(share * len(counted))
    assert ops.cutoff(values, 0, dropped_edges) == 0
