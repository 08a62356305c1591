"""The command line. Only this package prints, exits or sets environment variables."""

import atexit
import gc
import os
import sys

from nodewise.cli import terminal
from nodewise.cli.commands import app
from nodewise.errors import InputError


def main() -> None:
    # Spinning OpenMP threads take cores from the kernels and from other jobs. PyTorch reads this as it loads.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Full collections over the libraries' objects, as they load and again at exit, would take half a second.
    gc.set_threshold(2000, 10, 500)
    atexit.register(gc.freeze)
    terminal.show_log()
    try:
        app(prog_name="nodewise")
    except InputError as error:
        terminal.complain(error)
        sys.exit(2)
    except (OSError, MemoryError) as error:
        terminal.complain(str(error) or "out of memory")
        sys.exit(1)
