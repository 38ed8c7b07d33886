"""The failures that are not the input's fault. Bad input raises a plain ``ValueError``."""

from importlib import import_module
from types import ModuleType


class DeviceError(RuntimeError):
    """The device or cluster that was asked for cannot be used."""


class ConvergenceError(RuntimeError):
    """An iteration did not reach its tolerance, and could not recover."""


class TooLargeError(MemoryError, ValueError):
    """A job was refused before it started, because it cannot fit in memory."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{module} cannot be imported ({error}). "
            f'In a clone of gpuspectral, run: pip install ".[{extra}]"'
        ) from error
