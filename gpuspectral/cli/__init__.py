"""The ``gpuspectral`` command. Nothing heavy is imported until a command needs it."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from gpuspectral.cli.arguments import UsageError, parser
from gpuspectral.cli.console import say, showing_progress
from gpuspectral.cli.signals import Stopped, end_at_once
from gpuspectral.errors import ConvergenceError, DeviceError

EXIT_CODES: dict[type[Exception], int] = {
    UsageError: 2,
    MemoryError: 4,  # before ValueError, since a job that is too large is both
    OSError: 4,
    DeviceError: 4,
    ImportError: 4,
    ValueError: 3,
    ConvergenceError: 1,
}


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit code."""
    try:
        options = parser().parse_args(arguments)
        module, name = options.handler.split(".")
        with warnings.catch_warnings(), showing_progress():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            getattr(import_module(f"{__name__}.{module}"), name)(options)
    except Stopped as stop:
        return 128 + stop.args[0]
    except tuple(EXIT_CODES) as error:
        lack = "out of memory: " * (isinstance(error, MemoryError) > isinstance(error, ValueError))
        say(f"error: {lack}{error}")
        return next(code for kind, code in EXIT_CODES.items() if isinstance(error, kind))
    return 0


def main() -> NoReturn:
    end_at_once()
    if sys.platform != "win32":
        from resource import RLIM_INFINITY, RLIMIT_AS, RLIMIT_DATA, getrlimit

        # Arrow's own allocator reserves a gigabyte, which would count against a ulimit.
        if any(getrlimit(limit)[0] != RLIM_INFINITY for limit in (RLIMIT_AS, RLIMIT_DATA)):
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    code = run(sys.argv[1:])
    gc.freeze()  # collecting the libraries' objects at exit takes a tenth of a small job
    sys.exit(code)
