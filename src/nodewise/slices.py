"""Cuts long work into runs."""

from collections.abc import Iterator


def pieces(count: int, length: int) -> Iterator[slice]:
    """Runs of this length. There is always one, so that no rows still give an array of the right kind."""
    return (slice(first, first + max(1, length)) for first in range(0, max(1, count), max(1, length)))
