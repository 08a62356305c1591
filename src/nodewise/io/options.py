"""The data options, as the readers receive them."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeAlias

from nodewise.errors import InputError

Column: TypeAlias = str | int
"""A column's name, or its position from 0 in a file with no header."""


@dataclass(frozen=True, eq=False)
class Options:
    """The keyword arguments of `load`, which describes them."""

    edges: Any = None
    label: Any = None
    id: Column | None = None
    source: Column | None = None
    target: Column | None = None
    weight: Column | None = None
    features: Any = None
    drop: tuple[Column, ...] = ()
    types: dict[Column, str] = field(default_factory=dict)
    unlabelled: Any = None
    multilabel: bool = False
    directed: bool = False
    split: Column | None = None
    scratch: Path | None = None

    def refuse(self, names: set[str], reason: str) -> None:
        """An option that the data can't use is an error, so that none is silently ignored."""
        for option in fields(self):
            value = getattr(self, option.name)
            given = bool(value) if option.name in ("drop", "types") else value is not None
            if given and option.name in names:
                flag = "type" if option.name == "types" else option.name
                raise InputError(f"--{flag} does not apply: {reason}. Leave the option out.")


COLUMN_OPTIONS = {"id", "source", "target", "weight", "drop", "types", "split"}
