"""The Triton back end. Each output has one writer, so a result repeats exactly. Max pooling is the stock one."""

from nodewise.kernels import stock
from nodewise.kernels.gpu import aggregation, normalization, softmax

BACKEND = stock.BACKEND._replace(
    name="triton",
    weighted_sum=aggregation.weighted_sum,
    edge_dots=aggregation.edge_dots,
    softmax=softmax.softmax,
    softmax_backward=softmax.softmax_backward,
    moment_sums=normalization.moment_sums,
    transform=normalization.transform,
    transform_backward=normalization.transform_backward,
    subtract_line=normalization.subtract_line,
    forms=("sources", "destinations", "levels"),
    replays=True,
)
