import pytest
import torch
from engine import references as plain
from engine.back_ends import each_back_end, numba_only
from engine.references import DTYPES, WIDTHS, assert_close, assert_matches

from nodewise import ops
from nodewise.nn import NormActivateDropout

pytestmark = each_back_end
each_method = pytest.mark.parametrize("skip_zeros", [False, True], ids=["tiles", "rectified"])
each_norm = pytest.mark.parametrize("norm", [None, "batch", "stored", "layer"])
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def mask(rows, width, rate, seed=1):
    torch.manual_seed(seed)
    return ops.dropout(torch.ones(rows, width), rate)


def transforms(norm, rows, width, activation, rate):
    """Ours and the reference, with the same dropout mask."""
    stored = torch.randn(width), torch.rand(width) + 0.5
    kept = mask(rows, width, rate)

    def ours(x, scale, shift):
        torch.manual_seed(1)
        statistics = ops.BatchStatistics(stored[0].clone(), stored[1].clone(), training=norm == "batch")
        how = statistics if norm in ("batch", "stored") else norm
        return ops.norm_activate_dropout(x, how, scale, shift, activation, rate)

    def reference(x, scale, shift):
        return plain.norm_activate(x, stored if norm == "stored" else norm, scale, shift, activation) * kept

    return ours, reference


def inputs(rows, width, dtype):
    return plain.strided((2 * torch.randn(rows, width) + 0.5).to(dtype)), *torch.randn(2, width)


def check_transform(norm, rows, width, dtype, activation, rate):
    ours, reference = transforms(norm, rows, width, activation, rate)
    assert_matches(lambda *given: ours(*given).tensor, reference, *inputs(rows, width, dtype))


def check_products(norm, rows, width, dtype, outputs, counts, skip_zeros, activation="relu"):
    ours, reference = transforms(norm, rows, width, activation, 0.4)

    def fused(x, scale, shift, *weights):
        return torch.cat([out.flatten() for out in ours(x, scale, shift).products(weights, counts, skip_zeros)])

    def separate(x, scale, shift, *weights):
        h = reference(x, scale, shift)
        return torch.cat([(h[:count] @ weight).flatten() for weight, count in zip(weights, counts, strict=True)])

    weights = [plain.strided(torch.randn(width, each)) for each in outputs]
    assert_matches(fused, separate, *inputs(rows, width, dtype), *weights)


@each_norm
@each_dtype
@pytest.mark.parametrize("activation", ["relu", "elu", "none"])
@pytest.mark.parametrize("rate", [0, 0.4])
def test_norm_activation_and_dropout(norm, dtype, activation, rate):
    for width in WIDTHS[norm == "layer" :]:  # One column has no deviation, and its gradient is only rounding.
        check_transform(norm, 37, width, dtype, activation, rate)


@each_norm
def test_a_transform_of_several_ranges(norm):
    check_transform(norm, 4500, 130, torch.float32, "elu", 0.4)


@each_norm
@each_dtype
@numba_only
@each_method
def test_fused_products_at_odd_widths(norm, dtype, skip_zeros):
    for width, outputs in zip([*WIDTHS[1:], 96, 97, 192], [*WIDTHS[::-1], 128, 129], strict=True):
        check_products(norm, 101, width, dtype, [outputs, 3], [101, 50], skip_zeros)


@each_norm
@pytest.mark.parametrize("counts", [(1600, 385), (1, 1599), (384, 96), (0, 97)])
@numba_only
@each_method
def test_fused_products_of_several_ranges_with_fewer_rows(norm, counts, skip_zeros):
    check_products(norm, 1600, 200, torch.float32, [65, 9], counts, skip_zeros)


@each_dtype
@numba_only
def test_fused_products_after_elu(dtype):
    check_products("batch", 2001, 199, dtype, [199, 9], [2001, 1201], False, "elu")


@each_dtype
@each_method
@numba_only
def test_a_private_product_gives_the_same_gradients(dtype, skip_zeros):
    graph, x, weights = plain.large_graph(), torch.randn(3000, 130).to(dtype), torch.randn(2, 130, 130)

    def gradients(private):
        leaves = [each.clone().requires_grad_() for each in (x, *weights)]
        first, skip = ops.norm_activate_dropout(leaves[0]).products(leaves[1:], [3000] * 2, skip_zeros, private)
        return torch.autograd.grad(ops.aggregate(graph, first, into=skip).square().sum(), leaves)

    assert all(map(torch.equal, gradients(True), gradients(False)))


@pytest.mark.parametrize("level", [-1.0, 1.0], ids=["all-zero", "no-zero"])
@numba_only
def test_fused_products_at_the_extremes_of_density(level):
    assert_matches(
        lambda x, weight: ops.norm_activate_dropout(x).products([weight], [800], skip_zeros=True)[0],
        lambda x, weight: x.relu() @ weight,
        level * (torch.rand(800, 97) + 0.1),
        torch.randn(97, 7),
    )


@each_dtype
@pytest.mark.parametrize("activation", ["relu", "elu", "none"])
def test_nan_survives_the_activation_and_dropout(dtype, activation):
    x = torch.randn(40, 9).to(dtype)
    x[::2, 3] = torch.nan
    activated = ops.norm_activate_dropout(x, activation=activation, rate=0.5)
    assert torch.equal(activated.tensor.isnan(), x.isnan())
    for skip_zeros in {False, activation == "relu"} if activated.fuses else ():
        (product,) = activated.products([torch.randn(9, 1)], [40], skip_zeros)
        assert torch.equal(product.isnan()[:, 0], x.isnan()[:, 3])


def test_batch_norm_tracks_statistics_as_pytorch_does():
    ours, theirs = NormActivateDropout(9), torch.nn.BatchNorm1d(9)
    for x in 3 * torch.randn(4, 50, 9) + 2:
        assert_close(ours(x), theirs(x).relu())
    assert_close(ours.running_mean, theirs.running_mean)
    assert_close(ours.running_variance, theirs.running_var)
    assert_close(ours.eval()(x), theirs.eval()(x).relu())


def test_batch_norm_keeps_its_precision_far_from_zero():
    x = torch.randn(2000, 3) + 1e4
    assert_close(NormActivateDropout(3)(x), plain.norm_activate(x.double(), "batch", 1, 0, "relu"), 1e-3)


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.9])
def test_dropout_keeps_its_share_in_every_row_and_column(rate):
    values = mask(1000, 1000, rate)
    assert_close(values.unique(), torch.tensor([0, 1 / (1 - rate)]))
    dropped = (values == 0).float()
    assert dropped.mean() == pytest.approx(rate, abs=0.002)
    for axis in 0, 1:
        assert dropped.mean(axis).std() == pytest.approx((rate * (1 - rate) / 1000) ** 0.5, rel=0.1)


def test_dropout_is_independent_across_rows_and_columns():
    values = mask(1000, 1000, 0.5)
    for lines in values, values.T:
        correlations = lines.corrcoef() - torch.eye(1000)
        assert correlations.abs().max() < 6 / 1000**0.5
        assert correlations.std() == pytest.approx(1 / 1000**0.5, rel=0.05)


def test_dropout_follows_the_seed_and_changes_with_each_call():
    first, following = mask(200, 200, 0.5), ops.dropout(torch.ones(200, 200), 0.5)
    assert torch.equal(first, mask(200, 200, 0.5))
    assert_close(torch.stack([first, following, mask(200, 200, 0.5, seed=2)]).flatten(1).corrcoef(), torch.eye(3), 0.02)
