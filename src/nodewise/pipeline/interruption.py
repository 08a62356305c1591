"""Turns a first Ctrl-C into a request to finish soon. A second one stops the program as usual."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Interruption:
    happened: bool = False
    listeners: list[Callable[[], object]] = field(default_factory=list)


_current: ContextVar[Interruption | None] = ContextVar("interruption", default=None)


@contextmanager
def deferred_interrupt() -> Iterator[Interruption]:
    """Inner uses share the outermost one's. Only the main thread gets signals, and a program's own handler stays."""
    before, interruption = signal.getsignal(signal.SIGINT), _current.get() or Interruption()
    if _current.get() or threading.current_thread() != threading.main_thread() or before != signal.default_int_handler:
        yield interruption
        return

    def once(*_: Any) -> None:
        signal.signal(signal.SIGINT, before)
        interruption.happened = True
        for listener in interruption.listeners:
            listener()

    token = _current.set(interruption)
    signal.signal(signal.SIGINT, once)
    try:
        yield interruption
    finally:
        signal.signal(signal.SIGINT, before)
        _current.reset(token)
