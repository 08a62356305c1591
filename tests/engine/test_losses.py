import math

import pytest
import torch
from engine.references import assert_matches

from nodewise import nn

EPSILON = 1 - math.log(2)
FORMULAS = {
    "logistic": (nn.logistic_loss, lambda c: c),
    "loge": (nn.loge_loss, lambda c: (EPSILON + c).log() - math.log(EPSILON)),
    "early-loge": (lambda *given: nn.loge_loss(*given, epsilon=0.01), lambda c: (0.01 + c).log() - math.log(0.01)),
    "savage": (nn.savage_loss, lambda c: (1 - (-c).exp()) ** 2),
}
each_loss = pytest.mark.parametrize(("loss", "formula"), FORMULAS.values(), ids=FORMULAS)


@each_loss
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_one_class_for_each_node(loss, formula, dtype):
    labels = torch.randint(4, (30,))
    assert_matches(
        lambda logits: loss(logits, labels),
        lambda logits: formula(-logits.softmax(1)[range(30), labels].log()).mean(),
        (3 * torch.randn(30, 4)).to(dtype),
    )


@each_loss
def test_multilabel_losses_bend_each_label_on_its_own(loss, formula):
    labels = torch.randint(2, (30, 4))
    assert_matches(
        lambda logits: loss(logits, labels),
        lambda logits: formula(-(logits * (2 * labels - 1)).sigmoid().log()).mean(),
        3 * torch.randn(30, 4),
    )


@each_loss
def test_extreme_logits_are_finite_and_nan_shows(loss, formula):
    labels = torch.tensor([0, 1])
    assert_matches(
        lambda logits: loss(logits, labels),
        lambda logits: formula(-logits.log_softmax(1).diagonal()).mean(),
        torch.tensor([[1e4, -1e4], [1e4, -1e4]]),
    )
    assert loss(torch.tensor([[0, torch.nan], [0, 0]]), labels).isnan()


@pytest.mark.parametrize("multilabel", [False, True])
def test_consistency_pulls_each_pass_to_a_fixed_sharpened_mean(multilabel):
    def reference(passes):
        mean = passes.detach().mean(0)
        target = mean**2 / (mean**2 + (1 - mean) ** 2 if multilabel else (mean**2).sum(1, keepdim=True))
        return ((passes - target) ** 2).mean() * 4

    passes = torch.randn(3, 20, 4).softmax(2)
    assert_matches(lambda passes: nn.consistency_loss(passes.unbind(), 0.5, multilabel), reference, passes)
