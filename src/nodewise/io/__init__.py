"""Readers: users' tables, graph files, benchmark formats and Python objects, each into a `Dataset`."""

from nodewise.io.loading import load

__all__ = ["load"]
