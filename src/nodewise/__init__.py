"""Node classification: give it a graph with some labels, and it labels the rest."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nodewise import diagnostics, nn, ops, propagation, sampling, synthetic
    from nodewise.api import ablate, evaluate, fit
    from nodewise.dataset import Dataset
    from nodewise.errors import InputError
    from nodewise.findings import diagnose
    from nodewise.graph import Graph
    from nodewise.io import load
    from nodewise.model import Model
    from nodewise.preparing import prepare
    from nodewise.propagation import correct_and_smooth, label_propagation
    from nodewise.recipes import Recipe

__all__ = [
    "Dataset", "Graph", "InputError", "Model", "Recipe", "ablate", "correct_and_smooth", "diagnose", "diagnostics",
    "evaluate", "fit", "label_propagation", "load", "nn", "ops", "prepare", "propagation", "sampling", "synthetic",
]  # fmt: skip

# Names are imported on first use, so that the command line starts without PyTorch. The rest are packages.
_HOMES = {
    "Dataset": "dataset",
    "Graph": "graph",
    "InputError": "errors",
    "Model": "model",
    "Recipe": "recipes",
    "ablate": "api",
    "correct_and_smooth": "propagation",
    "diagnose": "findings",
    "evaluate": "api",
    "fit": "api",
    "label_propagation": "propagation",
    "load": "io",
    "prepare": "preparing",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"nodewise.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"nodewise.{name}")
    raise AttributeError(f"module 'nodewise' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
