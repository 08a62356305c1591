"""What the readers tell the user: notes, warnings, and libraries' failures as input errors."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from nodewise.errors import InputError


def warn(message: str) -> None:
    """Log a likely mistake. Notes are for what needs no action."""
    logging.getLogger("nodewise").warning(message)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(values: Iterable[object], most: int = 5) -> str:
    """The first few values, quoted."""
    first = [repr(str(value)[:60]) for value in islice(values, most + 1)]
    return ", ".join(first[:most]) + (", ..." if len(first) > most else "")


@contextmanager
def reading(name: object, kind: str) -> Iterator[None]:
    """Report a parser's failure as bad input. On damaged files, parsers raise errors of nearly every type."""
    try:
        yield
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise InputError(
            f"{name} can't be read as {kind} ({type(error).__name__}: {error}). Check it, or save it again."
        ) from error
