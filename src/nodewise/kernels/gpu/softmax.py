"""Attention coefficients: scores, edge dropout, the softmax over each row's sources and attention dropout, fused.

One kernel finds each row's highest score and its sum of exponentials, segment by segment. Another then works out
the scores again, edge by edge, and writes the coefficients.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nodewise.kernels import interface
from nodewise.kernels.gpu.aggregation import row_sums
from nodewise.kernels.gpu.launching import DEPTH, lanes, launch, lines
from nodewise.kernels.gpu.scalars import activate, activation_slope, draw, own_lines, survives
from nodewise.kernels.interface import Scores, drop_below

_LOWEST = tl.constexpr(interface.LOWEST_SCORE)


def _terms(scores: Scores) -> tuple[Any, ...]:
    return scores.rows.sources, scores.by_source, scores.by_row, scores.by_edge, scores.slope, scores.heads


def _head_lanes(scores: Scores) -> int:
    return lanes(scores.heads, most=2**20)


def softmax(
    scores: Scores, factors: Tensor | None, edge_dropout: float, dropout: float, seed: Tensor | None
) -> tuple[Tensor, Tensor]:
    rows, heads = scores.rows, _head_lanes(scores)
    masking = scores.offsets, seed if edge_dropout else None, drop_below(edge_dropout)
    statistics, earlier = torch.empty(rows.count, scores.heads, 2, device=rows.device), None
    for *segments, spilled in rows.levels:
        spill, side_by_side = statistics.new_empty(max(1, spilled), scores.heads, 2), lines(DEPTH * heads)
        launch(
            _measure_segments, triton.cdiv(len(segments[0]), side_by_side),
            *segments, len(segments[0]), *_terms(scores), *masking, earlier, statistics, spill,
            LINES=side_by_side, DEPTH=DEPTH, HEADS=heads,
        )  # fmt: skip
        earlier = spill
    shares = statistics.new_empty(rows.entries, scores.heads)
    coefficients = torch.empty_like(shares) if dropout or factors is not None else None
    launch(
        _share_edges, triton.cdiv(rows.entries, lines(heads)),
        rows.destinations, rows.entries, *_terms(scores), *masking, statistics,
        seed if dropout else None, drop_below(dropout), 1 / (1 - dropout), factors, shares, coefficients,
        LINES=lines(heads), HEADS=heads,
    )  # fmt: skip
    return shares, shares if coefficients is None else coefficients


@triton.jit
def _raw_score(
    row: tl.tensor, edge: tl.tensor, real: tl.tensor, head: tl.tensor,
    sources: tl.tensor, by_source: tl.tensor, by_row: tl.tensor, by_edge: tl.tensor, heads: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """`row`, `edge` and `real` have one shape, and the heads lie along its last axis."""
    inside = real & (head < heads)
    score = tl.zeros_like(inside.to(tl.float32))
    if by_row is not None:
        score += tl.load(by_row + row * heads + head, inside, 0)
    if by_source is not None:
        score += tl.load(by_source + tl.load(sources + edge, real, 0).to(tl.int64) * heads + head, inside, 0)
    if by_edge is not None:
        score += tl.load(by_edge + edge * heads + head, inside, 0)
    return score


@triton.jit
def _final_score(
    raw: tl.tensor, edge: tl.tensor, real: tl.tensor, slope: tl.tensor,
    offsets: tl.tensor, seed: tl.tensor, drop_below: tl.tensor,
) -> tl.tensor:  # fmt: skip
    score = activate(raw, slope)
    if offsets is not None:
        score += tl.load(offsets + edge, real, 0)
    if seed is not None:
        key = draw(tl.load(seed), tl.full((), 0, tl.int32))
        score += tl.where(survives(key, edge, drop_below), 0.0, -float("inf"))
    return tl.where(real, score, -float("inf"))


@triton.jit(do_not_specialize=["count", "edges_below"])
def _measure_segments(
    starts: tl.tensor, lengths: tl.tensor, rows: tl.tensor, slots: tl.tensor, count: tl.tensor,
    sources: tl.tensor, by_source: tl.tensor, by_row: tl.tensor, by_edge: tl.tensor, slope: tl.tensor, heads: tl.tensor,
    offsets: tl.tensor, edge_seed: tl.tensor, edges_below: tl.tensor,
    earlier: tl.tensor, statistics: tl.tensor, spill: tl.tensor,
    LINES: tl.constexpr, DEPTH: tl.constexpr, HEADS: tl.constexpr,
) -> None:  # fmt: skip
    """Write (top, Σ exp(score − top)). With `earlier`, the entries are such pairs, from the pieces of a long row."""
    segment, head = own_lines(tl.program_id(0), LINES), tl.arange(0, HEADS)
    real = segment < count
    start, length = tl.load(starts + segment, real, 0), tl.load(lengths + segment, real, 0).to(tl.int32)
    row, slot = tl.load(rows + segment, real, 0), tl.load(slots + segment, real, 0)
    top, total = tl.full((LINES, HEADS), _LOWEST, tl.float32), tl.zeros((LINES, HEADS), tl.float32)
    longest, done = tl.max(length), 0
    while done < longest:
        place = done + tl.arange(0, DEPTH)[None, :, None]
        edge, present, lane = start[:, None, None] + place, place < length[:, None, None], head[None, None, :]
        if earlier is None:
            owner = row[:, None, None] + tl.zeros_like(edge)
            raw = _raw_score(owner, edge, present, lane, sources, by_source, by_row, by_edge, heads)
            score = _final_score(raw, edge, present, slope, offsets, edge_seed, edges_below)
            mass = 1.0
        else:
            pair = earlier + (edge * heads + lane) * 2
            score = tl.load(pair, present & (lane < heads), _LOWEST)
            mass = tl.load(pair + 1, present & (lane < heads), 0)
        higher = tl.maximum(top, tl.max(score, 1))
        total = total * tl.exp(top - higher) + tl.sum(mass * tl.exp(score - higher[:, None, :]), 1)
        top = higher
        done += DEPTH
    whole, inside = (slot < 0)[:, None], real[:, None] & (head < heads)[None, :]
    target = (tl.where(slot < 0, row, slot)[:, None] * heads + head[None, :]) * 2
    tl.store(statistics + target, top, inside & whole)
    tl.store(statistics + target + 1, total, inside & whole)
    tl.store(spill + target, top, inside & ~whole)
    tl.store(spill + target + 1, total, inside & ~whole)


@triton.jit(do_not_specialize=["count", "edges_below", "shares_below"])
def _share_edges(
    destinations: tl.tensor, count: tl.tensor,
    sources: tl.tensor, by_source: tl.tensor, by_row: tl.tensor, by_edge: tl.tensor, slope: tl.tensor, heads: tl.tensor,
    offsets: tl.tensor, edge_seed: tl.tensor, edges_below: tl.tensor, statistics: tl.tensor,
    share_seed: tl.tensor, shares_below: tl.tensor, kept: tl.tensor, factors: tl.tensor,
    shares: tl.tensor, coefficients: tl.tensor, LINES: tl.constexpr, HEADS: tl.constexpr,
) -> None:  # fmt: skip
    edge, head = own_lines(tl.program_id(0), LINES)[:, None], tl.arange(0, HEADS)[None, :]
    real, slot = edge < count, edge * heads + head
    row, inside = tl.load(destinations + edge, real, 0).to(tl.int64), real & (head < heads)
    raw = _raw_score(row, edge, real, head, sources, by_source, by_row, by_edge, heads)
    score = _final_score(raw, edge, real, slope, offsets, edge_seed, edges_below)
    pair = statistics + (row * heads + head) * 2
    total = tl.load(pair + 1, inside, 1)
    share = tl.exp(score - tl.load(pair, inside, 0)) / tl.where(total == 0, 1.0, total)
    tl.store(shares + slot, share, inside)
    if share_seed is not None:
        share *= tl.where(survives(draw(tl.load(share_seed), tl.full((), 1, tl.int32)), slot, shares_below), kept, 0.0)
    if factors is not None:
        share *= tl.load(factors + edge, real, 0)
    if coefficients is not None:
        tl.store(coefficients + slot, share, inside)


def softmax_backward(
    scores: Scores, shares: Tensor, coefficients: Tensor, gradient: Tensor
) -> tuple[Tensor | None, Tensor, Tensor]:
    rows, heads, by_edge, by_source = scores.rows, _head_lanes(scores), (coefficients * gradient).contiguous(), None
    launch(
        _backward_edges, triton.cdiv(rows.entries, lines(heads)),
        rows.destinations, rows.entries, *_terms(scores), shares, row_sums(rows, by_edge), by_edge,
        LINES=lines(heads), HEADS=heads,
    )  # fmt: skip
    if scores.by_source is not None:
        by_source = row_sums(rows.entries_by_source, by_edge, rows.entries_by_source.sources)
    return by_source, row_sums(rows, by_edge), by_edge


@triton.jit(do_not_specialize=["count"])
def _backward_edges(
    destinations: tl.tensor, count: tl.tensor,
    sources: tl.tensor, by_source: tl.tensor, by_row: tl.tensor, by_edge: tl.tensor, slope: tl.tensor, heads: tl.tensor,
    shares: tl.tensor, expected: tl.tensor, changes: tl.tensor, LINES: tl.constexpr, HEADS: tl.constexpr,
) -> None:  # fmt: skip
    """`changes` holds each coefficient times its gradient, and `expected` their sum over each row."""
    edge, head = own_lines(tl.program_id(0), LINES)[:, None], tl.arange(0, HEADS)[None, :]
    real, slot = edge < count, edge * heads + head
    row, inside = tl.load(destinations + edge, real, 0).to(tl.int64), real & (head < heads)
    change = tl.load(changes + slot, inside, 0)
    change -= tl.load(shares + slot, inside, 0) * tl.load(expected + row * heads + head, inside, 0)
    raw = _raw_score(row, edge, real, head, sources, by_source, by_row, by_edge, heads)
    tl.store(changes + slot, change * activation_slope(raw, slope), inside)
