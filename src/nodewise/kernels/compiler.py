"""How kernels are compiled and cached."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

# Kernels allocate nothing, so they need no reference counts (`_nrt`), which are slow in inner loops.
# The fast-math flags allow vectorised sums and leave out those that would hide a NaN.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz", "arcp"}}
_SHARED_FILES = "compiler", "interface", "processor", "scalars", "vectors"


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a serial function on its first call, and keep the result on disk."""
    # Numba's cache watches only the function's own file, and would go stale when a helper in another file changes.
    function.__qualname__ += f"_{_source_digest()}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No cache folder is writable.
        return numba.njit(**_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper into the kernels that call it."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


@cache
def _source_digest() -> str:
    shared = (Path(__file__).with_name(f"{name}.py").read_bytes() for name in _SHARED_FILES)
    return hashlib.sha256(b"".join(shared)).hexdigest()[:8]


class _Announcer(event.Listener):
    """Explains the pause of a first run."""

    announced = False

    def on_start(self, started: Any) -> None:
        if not self.announced and started.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.announced = True
            logging.getLogger("nodewise").info("Compiling kernels for this CPU. Later runs reuse them.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
