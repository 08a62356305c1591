"""The errors that users can put right themselves."""


class InputError(ValueError):
    """Bad data or settings. The message names the cause and the fix; the command line exits with status 2."""


class DivergenceError(InputError):
    """Training produced a loss or an output that is not a finite number."""
