"""Skip-gram with negative sampling, on random walks that are made as they are needed.

Each step reads what the last one wrote, so training is serial: threads would race, and a seed wouldn't repeat.
"""

from typing import Any

import numpy as np

from nodewise.kernels import vectors as v
from nodewise.kernels.compiler import inline, kernel
from nodewise.kernels.memory import reading
from nodewise.kernels.scalars import ONE, ZERO, below, draw, exp_bounded, get, put

TILE = 64


def train_on_walks(
    steps: tuple[np.ndarray, np.ndarray, np.ndarray],
    walks: tuple[np.ndarray, np.ndarray, np.ndarray],
    noise: np.ndarray,
    tables: tuple[np.ndarray, np.ndarray],
    length: int,
    window: int,
    negatives: int,
) -> None:
    """Update `tables`, the nodes' input and output vectors, whose width is a multiple of `TILE`.

    `steps` is CSR whose values are running totals of the steps' probabilities, after a leading 0; or empty, for
    equal ones. `walks` holds each walk's start, random key and learning rate. Negatives are drawn evenly from `noise`.
    """
    path, targets = np.empty(length, np.int64), np.empty((length, 1 + negatives), np.int64)
    scores = np.empty((2 * min(window, length) + 1) * (1 + negatives), np.float32)
    _train(tuple(map(reading, steps)), walks, noise, tables, window, path, targets, scores)


@inline
def _step(steps: Any, node: int, bits: Any) -> int:
    indptr, indices, totals = steps
    low, high = get(indptr, node), get(indptr, node + 1)
    if low == high:
        return node
    if not len(totals):
        return get(indices, low + below(bits, high - low))
    drawn = get(totals, low) + (get(totals, high) - get(totals, low)) * bits / 2**32
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if get(totals, middle) <= drawn else (low, middle)
    return get(indices, low)


@inline
def _plan(steps: Any, noise: Any, node: int, key: Any, path: Any, targets: Any) -> None:
    """Walk from `node`. Each position's targets are its own node and then the negatives that its window shares."""
    for position in range(len(path)):
        own_key = draw(key, position)
        path[position] = targets[position, 0] = node
        for negative in range(1, targets.shape[1]):
            targets[position, negative] = get(noise, below(draw(own_key, negative), len(noise)))
        node = _step(steps, node, draw(own_key, 0))


@inline
def _score(tables: Any, path: Any, targets: Any, position: int, first: int, last: int, scores: Any) -> None:
    """The dot product of each node in the window with each target."""
    inputs, outputs = tables
    width, count, tile = inputs.shape[1], targets.shape[1], v.zeros(TILE)
    for context in range(first, last):
        row = get(path, context) * width
        for target in range(count):
            other, total = get(targets, position * count + target) * width, v.zeros(16)
            for column in range(0, width, TILE):
                total = v.fold_products(
                    v.load(tile, inputs, row + column), v.load(tile, outputs, other + column), total
                )
            put(scores, (context - first) * count + target, v.add_lanes(total))


@inline
def _descend(tables: Any, path: Any, targets: Any, position: int, first: int, last: int, fits: Any, rate: Any) -> None:
    """One step of the logistic loss, given each pair's predicted probability in `fits`."""
    inputs, outputs = tables
    width, count, tile = inputs.shape[1], targets.shape[1], v.zeros(TILE)
    for context in range(first, last):
        if context == position:
            continue
        row = get(path, context) * width
        for column in range(0, width, TILE):
            before = after = v.load(tile, inputs, row + column)
            for target in range(count):
                node = get(targets, position * count + target)
                if target and node == get(path, position):
                    continue
                error = rate * ((ZERO if target else ONE) - get(fits, (context - first) * count + target))
                output = v.load(tile, outputs, node * width + column)
                after = v.multiply_add(error, output, after)
                v.store(v.multiply_add(error, before, output), outputs, node * width + column, TILE)
            v.store(after, inputs, row + column, TILE)


@inline
def _prefetch(table: Any, node: int) -> None:
    for column in range(0, table.shape[1], TILE):
        v.prefetch(v.zeros(TILE), table, node * table.shape[1] + column)


@kernel
def _train(steps: Any, walks: Any, noise: Any, tables: Any, window: int, path: Any, targets: Any, scores: Any) -> None:
    starts, keys, rates = walks
    length, count = targets.shape
    for walk in range(len(starts)):
        _plan(steps, noise, np.int64(starts[walk]), keys[walk], path, targets)
        for position in range(length):
            _prefetch(tables[0], path[min(position + window + 1, length - 1)])
            for target in range(count):
                _prefetch(tables[1], targets[min(position + 1, length - 1), target])
            # As in word2vec, a random reach gives nearer nodes more weight.
            reach = 1 + below(draw(keys[walk], length + position), window)
            first, last = max(position - reach, 0), min(position + reach + 1, length)
            _score(tables, path, targets, position, first, last, scores)
            for pair in range((last - first) * count):
                score = get(scores, pair)
                small = exp_bounded(-abs(score))
                put(scores, pair, (ONE if score > ZERO else small) / (ONE + small))
            _descend(tables, path, targets, position, first, last, scores, rates[walk])
