"""What a search tried, and what it kept."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from nodewise.recipes import Recipe

if TYPE_CHECKING:
    import pandas as pd

Ending = Literal["time", "count", "no gain", "interrupted"]

_SHOWN = 12
_ENDINGS: dict[Ending, str] = {
    "time": "the time was up",
    "count": "all had been tried",
    "no gain": "more had stopped helping",
    "interrupted": "it was interrupted",
}


@dataclass(frozen=True)
class Entry:
    """One candidate. Its score is on the validation labels, and None if it failed."""

    name: str
    score: float | None
    weight: float
    """Its share of the ensemble."""
    seconds: float
    epochs: int
    uses_graph: bool
    note: str
    settings: dict[str, Any]

    @property
    def recipe(self) -> Recipe:
        return Recipe.from_dict(self.settings)


def best_first(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    return tuple(sorted(entries, key=lambda entry: math.inf if entry.score is None else -entry.score))


@dataclass(frozen=True, repr=False)
class Leaderboard:
    """The candidates, best first. Validation scores flatter, since they made the choices."""

    metric: str
    entries: tuple[Entry, ...]
    score: float
    """The ensemble's."""
    graph_helps: bool | None
    """False if the ensemble was made without the edges; None if the search could not tell whether they help."""
    smoothed: bool
    seconds: float
    ending: Ending
    folds: int = 1
    """With several, each had its own search, and the scores are means over them."""

    @property
    def summary(self) -> str:
        kept = sum(entry.weight > 0 for entry in self.entries)
        return (
            f"The search tried {len(self.entries):,} candidate{'s' * (len(self.entries) > 1)} in "
            f"{self.seconds:,.0f} s, and ended because {_ENDINGS[self.ending]}. "
            f"It kept {kept}{', with Correct & Smooth' * self.smoothed}: validation {self.metric} {self.score:.1%}"
            + (f", the mean of {self.folds} folds." if self.folds > 1 else ".")
        )

    @property
    def verdict(self) -> str:
        if self.graph_helps is None:
            return ""
        if self.graph_helps:
            return "The graph helps: the ensemble is better with it than without."
        return "The graph doesn't help, so this model uses the nodes' own features alone."

    def rows(self, most: int | None = None) -> list[list[str]]:
        """A header, then the `most` best entries and every one that was kept."""
        shown = (each for place, each in enumerate(self.entries) if most is None or place < most or each.weight)
        return [["Candidate", "Validation", "Weight", "Seconds", "Epochs", "Note"]] + [
            [
                each.name,
                "" if each.score is None else f"{each.score:.2%}",
                f"{each.weight:.0%}" if each.weight else "",
                f"{each.seconds:,.1f}",
                f"{each.epochs:,}" if each.epochs else "",
                "; ".join(filter(None, ["no graph" * (not each.uses_graph), each.note])),
            ]
            for each in shown
        ]

    def __repr__(self) -> str:
        rows = self.rows(_SHOWN)
        width = max(len(row[0]) for row in rows)
        lines = [f"{name:{width}}{''.join(f'{cell:>11}' for cell in cells)}  {note}" for name, *cells, note in rows]
        if rest := len(self.entries) + 1 - len(rows):
            lines.append(f"and {rest:,} more")
        return "\n".join(filter(None, [*map(str.rstrip, lines), self.summary, self.verdict]))

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(map(asdict, self.entries)).drop(columns="settings")

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Leaderboard:
        return replace(cls(**saved), entries=tuple(Entry(**each) for each in saved["entries"]))
