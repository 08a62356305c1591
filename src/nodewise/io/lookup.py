"""Where each of many strings is among the ids.

A general hash join waits for memory at every row. Here each step is one array operation on a batch, so the waits
overlap: the strings become rows of equal width, a row's hash guesses its id, and the two rows are compared.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.features import cells as parse

BATCH = 2**15
MAX_WIDTH = 64

_MULTIPLIERS = np.random.default_rng(0).integers(2**64, size=MAX_WIDTH // 4, dtype=np.uint64)


def positions(cells: pa.Array, ids: pa.Array) -> np.ndarray:
    """The position of each cell in `ids`, or -1. Both are arrays of strings."""
    if len(cells) * 100 < len(ids):
        # Hashing the few cells and scanning the many ids is quicker than the reverse.
        return _among(cells, ids, np.flatnonzero(parse.flags(pc.is_in(ids, cells))))
    if len(cells) <= BATCH or not len(ids) or ids.null_count:
        return parse.positions(cells, ids).copy()
    return _by_guessing(cells, ids)


def _among(cells: pa.Array, ids: pa.Array, candidates: np.ndarray) -> np.ndarray:
    return np.append(candidates, -1).astype(np.int32)[parse.positions(cells, ids.take(candidates))]


def _by_guessing(cells: pa.Array, ids: pa.Array) -> np.ndarray:
    lengths = pc.binary_length(ids).to_numpy()
    width, bits = min(int(lengths.max()) // 8 * 8 + 8, MAX_WIDTH), len(ids).bit_length() + 2
    rows = _padded(ids, width)
    slots = _slots(rows, bits)
    owners = np.zeros(2**bits, np.int32)
    owners[slots] = np.arange(len(ids))
    numbers = np.empty(len(cells), np.int32)

    def guess(start: int) -> None:
        batch = cells[start : start + BATCH]
        given = _padded(batch, width)
        guesses = owners.take(_slots(given, bits))
        right = parse.flags(pc.less(pc.binary_length(batch), width))
        for same in (rows.take(guesses, axis=0) == given).T:
            right &= same
        numbers[start : start + BATCH] = np.where(right, guesses, -1)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(guess, range(0, len(cells), BATCH)))
    # The cells that are left can only be ids that were cut short, or that lost their slot to another.
    unreachable = np.flatnonzero((lengths >= width) | (owners[slots] != np.arange(len(ids))))
    left = np.flatnonzero(numbers < 0)
    numbers[left] = _among(cells.take(left), ids, unreachable)
    return numbers


def _padded(strings: pa.Array, width: int) -> np.ndarray:
    """The first `width` bytes of each string as 64-bit words, filled up with 0xFF, which UTF-8 never holds."""
    _, offset_buffer, text = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(strings) + 1, 4 * strings.offset)
    content = np.concatenate([np.frombuffer(text, np.uint8)[offsets[0] : offsets[-1]], np.zeros(width, np.uint8)])
    windows = np.ndarray(len(content) - width + 1, f"V{width}", content, strides=(1,))
    words = windows[offsets[:-1] - offsets[0]].view(np.uint64).reshape(len(strings), -1)
    fillers = (np.triu(np.ones((width + 1, width), np.uint8)) * 0xFF).view(np.uint64)
    return words | fillers.take(np.diff(offsets), axis=0, mode="clip")


def _slots(rows: np.ndarray, bits: int) -> np.ndarray:
    """Multiply-shift hashing, which spreads any set of distinct rows evenly."""
    total = np.zeros(len(rows), np.uint64)
    for half, multiplier in zip(rows.view(np.uint32).T, _MULTIPLIERS, strict=False):
        total += half * multiplier
    return (total >> np.uint64(64 - bits)).view(np.int64)
