"""Reads tables, graph files, benchmark formats and Python objects into a `Dataset`, and writes files safely."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nodewise.io.loading import load

if TYPE_CHECKING:
    from nodewise.io.extension import extend

__all__ = ["extend", "load"]


def __getattr__(name: str) -> Any:
    # `extend` needs pandas and Arrow, which loading a benchmark format does without.
    if name == "extend":
        from nodewise.io.extension import extend

        return extend
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
