"""Renders the templates. Autoescape keeps users' text as text."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nodewise.evaluation.breakdown import FEW_NODES
from nodewise.io import destinations, output
from nodewise.report import formats, plots, tables

if TYPE_CHECKING:
    import jinja2


class Page:
    """A template, with the records that fill it."""

    def __init__(self, template: str, **records: Any) -> None:
        self._template, self._records = template, records

    def fragment(self) -> str:
        """One element whose styles reach nothing outside it, for a notebook."""
        return self._render(standalone=False)

    def write(self, path: Path) -> None:
        path.write_bytes(self._render(standalone=True).encode(errors="backslashreplace"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Like `write`, but it checks the path, and a failure leaves no partial file."""
        path = Path(path).expanduser()
        destinations.check_file(path, destinations.REPORT_ENDINGS)
        output.write_file(path, self.write)

    def _render(self, standalone: bool) -> str:
        return _environment().get_template(f"{self._template}.html").render(self._records, standalone=standalone)


@cache
def _environment() -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nodewise.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"plots": plots, "tables": tables, "FEW_NODES": FEW_NODES}
    environment.filters |= {each.__name__: each for each in (formats.thousands, formats.percent, formats.metric_name)}
    return environment
