import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from engine import references as plain
from engine.references import DTYPES, WIDTHS, assert_close, assert_matches

from nodewise import ops
from nodewise.kernels import dense, processor


@pytest.fixture(params=[(each, tiled) for each in DTYPES for tiled in (True, False)], ids=str)
def dtype(request, monkeypatch):
    """Each precision, through the tiles and through PyTorch's library, which other CPUs get."""
    monkeypatch.setattr(dense, "is_tiled", lambda _: request.param[1])
    return request.param[0]


def sparse_matrix(rows=30, columns=50):
    values = torch.randn(rows, columns) * (torch.rand(rows, columns) < 0.1)
    values[3] = values[:, 4] = 0
    return sp.csr_array(values.bfloat16().float().numpy())


def ours(x, weights, counts):
    return torch.cat([out.flatten() for out in ops.project(x, weights, counts)])


def reference(x, weights, counts):
    return torch.cat([(x[:count] @ weight).flatten() for weight, count in zip(weights, counts, strict=True)])


def check_dense(x, outputs, counts):
    weights = (torch.randn(x.shape[1], each) for each in outputs)
    assert_matches(lambda x, *w: ours(x, w, counts), lambda x, *w: reference(x, w, counts), x, *weights)


@pytest.mark.parametrize("counts", [(30, 30), (30, 11), (11, 30), (0, 5)])
def test_dense_products(dtype, counts):
    for width, outputs in zip(WIDTHS, WIDTHS[::-1], strict=True):
        check_dense(plain.strided(torch.randn(30, width).to(dtype)), [outputs, 3], counts)


@pytest.mark.parametrize("precision", DTYPES, ids=str)
def test_dense_products_of_many_rows(precision):
    check_dense(torch.randn(66_007, 5).to(precision), [3, 2], [66_007, 5000])


@pytest.mark.parametrize("heads", [1, 3])
@pytest.mark.parametrize("adding", [False, True])
def test_project_heads(dtype, heads, adding):
    def by_head(x, weight, start):
        pairs = zip(x.chunk(heads, 1), weight.chunk(heads, 1), strict=True)
        return torch.cat([part @ piece for part, piece in pairs], 1) + start * adding

    assert_matches(
        lambda x, weight, start: ops.project_heads(x, weight, heads, start.clone() if adding else None),
        by_head,
        plain.strided(torch.randn(30, 7 * heads).to(dtype)),
        torch.randn(7, 9 * heads),
        torch.randn(30, 9 * heads).to(dtype),
    )


@pytest.mark.parametrize("counts", [(30, 30), (30, 11), (0, 30)])
def test_sparse_and_mixed_columns(dtype, counts):
    matrix = sparse_matrix()
    sparse, filled = ops.as_features(matrix, dtype), torch.tensor(matrix.toarray()).double()
    assert_matches(
        lambda x, *weights: ours(ops.join_columns([x, sparse, x]), weights, counts),
        lambda x, *weights: reference(torch.cat([x, filled, x], 1), weights, counts),
        torch.randn(30, 4).to(dtype),
        torch.randn(58, 9),
        torch.randn(58, 65),
    )


@pytest.mark.parametrize(("activation", "rows"), [("relu", 20), ("relu", 1100), ("elu", 1100)])
def test_projecting_a_deferred_activation_is_the_same_fused_or_not(activation, rows):
    counts = [rows, rows // 3]
    assert_matches(
        lambda x, *weights: ours(ops.norm_activate_dropout(x, activation=activation), weights, counts),
        lambda x, *weights: reference(plain.norm_activate(x, None, 1, 0, activation), weights, counts),
        torch.randn(rows, 128) - 0.5,
        *torch.randn(2, 128, 64),
    )


def test_zeros_lower_the_cost_of_a_large_projection():
    x = torch.randn(1100, 128) - 0.5
    assert ops.projection_cost(ops.norm_activate_dropout(x), [64, 64]) < ops.projection_cost(x, [64, 64])


def test_every_sparse_form_stays_sparse_and_keeps_its_values():
    matrix = sparse_matrix()
    filled = torch.tensor(matrix.toarray())
    for given in matrix, matrix.tocsc(), sp.coo_matrix(matrix).astype(np.float64), filled.to_sparse():
        features = ops.as_features(given)
        assert isinstance(features, ops.SparseRows)
        assert torch.equal(ops.to_dense(features), filled)
    assert torch.equal(ops.as_features(np.asfortranarray(matrix.toarray(), np.float64)), filled)


def test_a_sparse_matrix_without_values_projects_to_zero():
    x = ops.dropout(ops.as_features(sp.csr_array((4, 6))), 0.5)
    assert torch.equal(ops.project(x, [torch.randn(6, 3)])[0], torch.zeros(4, 3))


def test_dropout_keeps_mixed_columns_sparse():
    x = ops.join_columns([ops.as_features(sparse_matrix(300, 200)), torch.randn(300, 20)])
    dropped = ops.dropout(x, 0.25)
    assert isinstance(dropped.parts[0], ops.SparseRows)
    for before, after in zip(map(ops.to_dense, x.parts), map(ops.to_dense, dropped.parts), strict=True):
        assert_close(after, before * (after != 0) / 0.75)
        assert after.count_nonzero() / before.count_nonzero() == pytest.approx(0.75, abs=0.02)


def test_joined_dense_columns_pass_gradients_on():
    left, right = torch.randn(5, 2), torch.randn(5, 3)
    assert torch.equal(ops.join_columns([left, ops.Constant(right)]), torch.cat([left, right], 1))
    assert_matches(lambda *parts: ops.join_columns(parts), lambda *parts: torch.cat(parts, 1), left, right)


def test_constant_features_keep_one_aggregate_for_each_graph():
    x = ops.Constant(torch.randn(40, 7))
    for graph in plain.GRAPHS["directed"], plain.GRAPHS["weighted"]:
        assert_close(x.aggregated(graph), plain.aggregate(graph, x.tensor.double()))
        assert x.aggregated(graph) is x.aggregated(graph)


@pytest.mark.skipif(not processor.HAS_AVX512, reason="The other tests then run on these kernels")
def test_the_kernels_for_a_cpu_without_avx512():
    older = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
    chosen = "(test_dense_products or test_project_heads or test_sparse_and_mixed or deferred) and not False"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", __file__, "-k", chosen], env=older, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()


def test_a_gradient_that_repeats_one_row(dtype):
    def summed(product):
        return lambda x, weight: product(x, [weight], [30]).view(30, 5).sum(0)

    assert_matches(summed(ours), summed(reference), torch.randn(30, 8).to(dtype), torch.randn(8, 5))


@pytest.mark.parametrize("outputs", [5, 40])
def test_a_row_beyond_a_product_stays_out_of_its_gradient(dtype, outputs):
    x, weight = torch.randn(9, 20).to(dtype), torch.randn(20, outputs, requires_grad=True)
    x[5] = torch.inf
    ops.project(ops.norm_activate_dropout(x), [weight], [5])[0].sum().backward()
    assert weight.grad.isfinite().all()


def test_many_narrow_products_after_elu():
    x, weights = torch.randn(4096, 64), list(torch.randn(12, 64, 5))
    assert_close(
        ours(ops.norm_activate_dropout(x, activation="elu"), weights, [4096] * 12),
        reference(torch.nn.functional.elu(x), weights, [4096] * 12),
    )
