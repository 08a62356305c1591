"""Messages and progress bars, all on standard error."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import progress as bars
from rich.console import Console

if TYPE_CHECKING:
    from nodewise.evaluation.trainer import Progress
    from nodewise.training import Epoch

SHARED_JOB = "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE") != "1"
"""Whether torchrun started this process as one of several. The first speaks for them all, except for errors."""

_console = Console(
    quiet=SHARED_JOB and os.environ.get("RANK") != "0",
    stderr=True,
    markup=False,
    emoji=False,
    highlight=False,
    soft_wrap=True,
)


def harmless(text: str) -> str:
    """Messages quote users' text, which must not reach the terminal as an escape sequence."""
    return text.replace("\x1b", r"\x1b")


def say(message: str, style: str | None = None) -> None:
    _console.print(harmless(message), style=style)


def complain(error: object) -> None:
    _console.quiet = False
    say(f"Error: {error}", style="red")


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
    from nodewise.search import SearchStep

    columns = "{task.description}", bars.BarColumn(), "{task.fields[figures]}", bars.TimeElapsedColumn()
    live, started = _console.is_terminal, set()
    with bars.Progress(*columns, console=_console, transient=True, disable=not live) as bar:
        task = bar.add_task("Preparing", total=None, figures="")

        def show(title: str, step: Epoch | SearchStep) -> None:
            if isinstance(step, SearchStep):
                share, figures = step.share, f"{step.candidates:,} candidates"
                figures += f", the best at {step.best_score:.1%}" * bool(step.candidates)
            else:
                share, figures = step.number / step.total, f"epoch {step.number:,}/{step.total:,}"
                figures += f", loss {step.train_loss:.3f}"
                figures += "" if step.valid_score is None else f", validation {step.valid_score:.1%}"
            if not live and title not in started:
                started.add(title)
                say(f"{title}...")
            bar.update(task, description=title, completed=share, total=1, figures=figures)

        yield show
