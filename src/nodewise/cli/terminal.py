"""Messages and progress bars, all on standard error."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import progress as bars
from rich.console import Console

if TYPE_CHECKING:
    from nodewise.evaluation.trainer import Progress
    from nodewise.training import Epoch

_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def harmless(text: str) -> str:
    """Messages quote users' text, which must not reach the terminal as an escape sequence."""
    return text.replace("\x1b", r"\x1b")


def say(message: str, style: str | None = None) -> None:
    _console.print(harmless(message), style=style)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        say("Warning: " * warning + record.getMessage(), "yellow" if warning else None)


def show_log() -> None:
    logger = logging.getLogger("nodewise")
    logger.handlers = [_Handler()]
    logger.setLevel(logging.INFO)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar that follows each fit in turn. Without a terminal, it writes a line as each one starts."""
    columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), "{task.fields[figures]}"
    live = _console.is_terminal
    with bars.Progress(*columns, bars.TimeElapsedColumn(), console=_console, transient=True, disable=not live) as bar:
        task = bar.add_task("Preparing", total=None, figures="")

        def show(title: str, epoch: Epoch) -> None:
            if not live and epoch.number == 1:
                say(f"{title}: up to {epoch.total:,} epochs")
            figures = f"loss {epoch.train_loss:.3f}"
            figures += "" if epoch.valid_score is None else f", validation {epoch.valid_score:.1%}"
            bar.update(task, description=title, completed=epoch.number, total=epoch.total, figures=figures)

        yield show
