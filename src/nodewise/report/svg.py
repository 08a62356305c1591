"""Matplotlib figures as inline SVG. Nothing here uses pyplot, and the user's own settings neither apply nor change."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeAlias

from markupsafe import Markup

Axes: TypeAlias = Any  # Matplotlib is imported only when a plot is drawn.
_Data = ParamSpec("_Data")

BLUE, ORANGE, GREEN, GREY, INK = "#1f62a8", "#c2570c", "#1a7f5a", "#7b8591", "#2b333d"

# This size stays legible at a phone's width, and two of them fill a desktop's page.
_STYLE = {
    "figure.figsize": (4.2, 2.9),
    "figure.constrained_layout.use": True,
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,
    "text.color": INK,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9ecf0",
    "xtick.color": INK,
    "ytick.color": INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.markersize": 5,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.columnspacing": 1,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.5,
}


def plot(description: str) -> Callable[[Callable[Concatenate[Axes, _Data], None]], Callable[_Data, Markup]]:
    """Turn a function that draws on its first argument into one that returns SVG. Screen readers get `description`."""

    def decorate(draw: Callable[Concatenate[Axes, _Data], None]) -> Callable[_Data, Markup]:
        @wraps(draw)
        def render(*arguments: _Data.args, **options: _Data.kwargs) -> Markup:
            import matplotlib.style
            from matplotlib.figure import Figure

            # The salt makes element ids repeatable, and distinct between the plots of a page.
            style: list[Any] = ["default", _STYLE | {"svg.hashsalt": description}]
            with matplotlib.style.context(style), warnings.catch_warnings(), io.StringIO() as file:
                warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, in its own fonts.
                figure = Figure()
                draw(figure.add_subplot(), *arguments, **options)
                figure.savefig(file, format="svg")
                return _inline(file.getvalue(), figure.get_size_inches() * 72, description)

        return render

    return decorate


def _inline(document: str, size: Any, description: str) -> Markup:
    """Leave out the dated header, a style rule that would reach the whole page, and ids that every plot repeats."""
    body = re.sub(r'<g id="[^"]*"', "<g", document[document.index('<g id="figure_1"') :])
    opening = Markup('<svg role="img" aria-label="{}" viewBox="0 0 {:g} {:g}">').format(description, *size)
    return opening + Markup(re.sub(r"\s*\n\s*", " ", body))
