"""The Numba back end."""

import numpy as np
import torch
from torch import Tensor

from nodewise.kernels import aggregation, dots, normalization, pooling, softmax
from nodewise.kernels.interface import Backend


def _around_rank(values: Tensor, rank: Tensor) -> Tensor:
    place = min(int(rank), len(values) - 1)
    ordered = np.partition(values.numpy(), place)
    return torch.tensor([ordered[: max(1, int(rank))].max(), ordered[place]])


BACKEND = Backend(
    name="numba",
    weighted_sum=aggregation.weighted_sum,
    edge_dots=dots.edge_dots,
    maximum=pooling.maximum,
    route_to_winners=pooling.route_to_winners,
    softmax=softmax.softmax,
    softmax_backward=softmax.softmax_backward,
    around_rank=_around_rank,
    moment_sums=normalization.moment_sums,
    transform=normalization.transform,
    transform_backward=normalization.transform_backward,
    subtract_line=normalization.subtract_line,
    fuses=True,
)
