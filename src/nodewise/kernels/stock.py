"""The back end of stock PyTorch operations. It works in chunks, so that no edge ever holds a vector for long.

Nothing here reads a value on the host. On a GPU, `index_add_` sums in any order, so results repeat only to rounding.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from nodewise.kernels import interface, scalars
from nodewise.kernels.interface import Backend, Scores, Transform
from nodewise.kernels.rows import Rows

CHUNK_ELEMENTS = 2**25


def _chunks(count: int, width: int) -> Iterator[slice]:
    length = max(1, CHUNK_ELEMENTS // max(1, width))
    return (slice(first, min(first + length, count)) for first in range(0, count, length))


def _floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_zeros(shape, dtype=torch.float32)


def weighted_sum(
    rows: Rows, weights: Tensor, x: Tensor, base: Tensor | None = None, out: Tensor | None = None, shared: bool = False
) -> Tensor:
    heads = weights.shape[1]
    width = x.shape[1] // (1 if shared else heads)
    total = _floats(x, rows.count, heads * width)
    for part in _chunks(rows.entries, heads * width):
        sent = x.index_select(0, rows.sources[part]).unflatten(1, (1 if shared else heads, width))
        total.index_add_(0, rows.destinations[part], (sent * weights[part].unsqueeze(2)).flatten(1))
    total = total if base is None else total.add_(base)
    return total.to(x.dtype) if out is None else out.copy_(total)


def edge_dots(rows: Rows, by_row: Tensor, by_source: Tensor, heads: int) -> Tensor:
    out, width = _floats(by_row, rows.entries, heads), by_row.shape[1] // heads
    for part in _chunks(rows.entries, heads * width):
        own = by_row.index_select(0, rows.destinations[part]).unflatten(1, (heads, width)).float()
        out[part] = (own * by_source.index_select(0, rows.sources[part]).unflatten(1, (-1, width))).sum(2)
    return out


def _row_maxima(rows: Rows, part: slice, values: Tensor, out: Tensor) -> Tensor:
    return out.scatter_reduce_(0, rows.destinations[part].long().unsqueeze(1).expand_as(values), values, "amax")


def maximum(rows: Rows, present: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    shape = rows.count, x.shape[1]
    top, winners = x.new_full(shape, -torch.inf, dtype=torch.float32), x.new_full(shape, -1, dtype=torch.int32)
    for part in _chunks(rows.entries, x.shape[1]):
        sent = x.index_select(0, rows.sources[part]).float()
        _row_maxima(rows, part, sent.masked_fill_(present[part] == 0, -torch.inf), top)
    for part in _chunks(rows.entries, x.shape[1]):
        sent = x.index_select(0, rows.sources[part])
        wins = ((sent == top.index_select(0, rows.destinations[part])) | sent.isnan()) & (present[part] != 0)
        _row_maxima(rows, part, torch.where(wins, rows.sources[part].unsqueeze(1), -1), winners)
    return top.masked_fill_(winners < 0, 0).to(x.dtype), winners


def route_to_winners(gradient: Tensor, winners: Tensor, num_sources: int) -> Tensor:
    out = _floats(gradient, num_sources, gradient.shape[1])
    for part in _chunks(*gradient.shape):
        out.scatter_add_(0, winners[part].clamp(min=0).long(), gradient[part].float().where(winners[part] >= 0, 0))
    return out.to(gradient.dtype)


def _signed(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


def _draw(key: Tensor, index: Tensor | int) -> Tensor:
    """The kernels' hash, in int32, whose products wrap as unsigned ones do and whose shifts need a mask."""
    step = _signed(index * scalars.GOLDEN) if isinstance(index, int) else index.int() * _signed(scalars.GOLDEN)
    bits = key.int() + step
    bits = (bits ^ ((bits >> 16) & 0xFFFF)) * _signed(scalars.FIRST_MIX)
    bits = (bits ^ ((bits >> 15) & 0x1FFFF)) * _signed(scalars.SECOND_MIX)
    return bits ^ ((bits >> 16) & 0xFFFF)


def _survives(key: Tensor, count: int, rate: float) -> Tensor:
    """For `count` positions under each key."""
    return (_draw(key, torch.arange(count, device=key.device)) >> 8) & 0xFFFFFF >= interface.drop_below(rate)


def _activate(x: Tensor, slope: float | None) -> Tensor:
    return functional.elu(x) if slope is None else functional.leaky_relu(x, slope)


def _activation_slope(x: Tensor, slope: float | None) -> Tensor:
    return torch.where(x > 0, 1.0, x.exp() if slope is None else slope)


def _raw_scores(scores: Scores) -> Tensor:
    rows = scores.rows
    terms = (scores.by_source, rows.sources), (scores.by_row, rows.destinations), (scores.by_edge, None)
    first, *others = (term if at is None else term.index_select(0, at) for term, at in terms if term is not None)
    return sum(others, first)


def _row_sums(rows: Rows, values: Tensor) -> Tensor:
    return _floats(values, rows.count, values.shape[1]).index_add_(0, rows.destinations, values)


def softmax(
    scores: Scores, factors: Tensor | None, edge_dropout: float, dropout: float, seed: Tensor | None
) -> tuple[Tensor, Tensor]:
    rows, values = scores.rows, _activate(_raw_scores(scores), scores.slope)
    if scores.offsets is not None:
        values += scores.offsets.unsqueeze(1)
    if seed is not None and edge_dropout:
        values += torch.where(_survives(_draw(seed, 0), rows.entries, edge_dropout), 0, -torch.inf).unsqueeze(1)
    top = _row_maxima(rows, slice(None), values, values.new_full((rows.count, scores.heads), interface.LOWEST_SCORE))
    shares = values.sub_(top.index_select(0, rows.destinations)).exp_()
    totals = _row_sums(rows, shares)
    coefficients = shares.div_(totals.masked_fill_(totals == 0, 1).index_select(0, rows.destinations))
    if seed is not None and dropout:
        coefficients = coefficients * _survives(_draw(seed, 1), shares.numel(), dropout).view_as(shares) / (1 - dropout)
    return shares, coefficients if factors is None else coefficients * factors.unsqueeze(1)


def softmax_backward(
    scores: Scores, shares: Tensor, coefficients: Tensor, gradient: Tensor
) -> tuple[Tensor | None, Tensor, Tensor]:
    rows, by_edge, by_source = scores.rows, coefficients * gradient, None
    by_edge -= shares * _row_sums(rows, by_edge).index_select(0, rows.destinations)
    by_edge *= _activation_slope(_raw_scores(scores), scores.slope)
    if scores.by_source is not None:
        by_source = _floats(by_edge, rows.num_sources, scores.heads).index_add_(0, rows.sources, by_edge)
    return by_source, _row_sums(rows, by_edge), by_edge


def around_rank(values: Tensor, rank: Tensor) -> Tensor:
    return values.sort().values.index_select(0, torch.stack([rank - 1, rank]).clamp_(0, len(values) - 1))


def moment_sums(x: Tensor, origin: Tensor) -> Tensor:
    sums = _floats(x, 2, x.shape[1])
    for part in _chunks(*x.shape):
        moved = x[part] - origin
        sums += torch.stack([moved.sum(0), moved.square().sum(0)])
    return sums


def _normalized(x: Tensor, how: Transform) -> tuple[Tensor, Tensor | float, Tensor]:
    """x̂, each row's inverse deviation, and the activation's input."""
    standard = x.float() if how.centre is None else x - how.centre
    inverse: Tensor | float = 1.0
    if how.by_row:
        variance, mean = torch.var_mean(standard, 1, correction=0, keepdim=True)
        inverse = (variance + interface.EPSILON).rsqrt()
        standard = (standard - mean) * inverse
    scaled = standard if how.scale is None else standard * how.scale
    return standard, inverse, scaled if how.shift is None else scaled + how.shift


def _dropped(values: Tensor, part: slice, how: Transform) -> Tensor:
    if how.seed is None:
        return values
    keys = _draw(how.seed, torch.arange(part.start, part.stop, device=values.device)).unsqueeze(1)
    return values * _survives(keys, values.shape[1], how.dropout) / (1 - how.dropout)


def transform(x: Tensor, how: Transform) -> Tensor:
    out = x.new_empty(x.shape)
    for part in _chunks(*x.shape):
        out[part] = _dropped(_activate(_normalized(x[part], how)[2], how.slope), part, how)
    return out


def transform_backward(x: Tensor, how: Transform, gradient: Tensor) -> tuple[Tensor, Tensor]:
    out, sums = x.new_empty(x.shape), _floats(x, 2, x.shape[1])
    for part in _chunks(*x.shape):
        standard, inverse, before = _normalized(x[part], how)
        change = _dropped(gradient[part] * _activation_slope(before, how.slope), part, how)
        sums += torch.stack([change.sum(0), (change * standard).sum(0)])
        change = change if how.scale is None else change * how.scale
        if how.by_row:
            along = (change * standard).mean(1, keepdim=True)
            change = (change - change.mean(1, keepdim=True) - standard * along) * inverse
        out[part] = change
    return out, sums


def subtract_line(out: Tensor, x: Tensor, centre: Tensor, slope: Tensor, level: Tensor) -> None:
    for part in _chunks(*x.shape):
        out[part].sub_(torch.addcmul(level, x[part] - centre, slope))


BACKEND = Backend(
    name="torch",
    weighted_sum=weighted_sum,
    edge_dots=edge_dots,
    maximum=maximum,
    route_to_winners=route_to_winners,
    softmax=softmax,
    softmax_backward=softmax_backward,
    around_rank=around_rank,
    moment_sums=moment_sums,
    transform=transform,
    transform_backward=transform_backward,
    subtract_line=subtract_line,
    forms=("sources", "destinations"),
)
