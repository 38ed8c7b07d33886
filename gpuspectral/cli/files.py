"""What every command does with its file options."""

import os
import tempfile
from argparse import Namespace
from pathlib import Path

from gpuspectral.backends.host import free_host_memory
from gpuspectral.cli.signals import tidying
from gpuspectral.io.folder import Writer, check_replaceable, check_writable, write_file
from gpuspectral.io.scratch import Scratch
from gpuspectral.io.source import Source

# Points are read into memory up to this share of it, which leaves room for their working copy.
HELD_SHARE = 0.25


def source(options: Namespace) -> Source:
    return Source(
        options.input,
        options.id,
        tuple(options.columns),
        tuple(options.exclude),
        options.header,
        options.separator,
        options.decimal,
        options.encoding,
    )


def scratch(folder: Path | None, budget: int | None = None) -> Scratch:
    """Scratch files go beside the results, since the system's temporary folder may be memory."""
    if folder and "TMPDIR" not in os.environ:
        tempfile.tempdir = str(folder.absolute())
    return Scratch(HELD_SHARE * min(free_host_memory(), budget or float("inf")))


def check_output(path: Path, *inputs: Path | None) -> Path | None:
    """Refuse an output file before the work starts. Returns a folder that can be written."""
    check_replaceable(path, *filter(None, inputs))
    is_stream = path.exists() and not path.is_file()
    return None if is_stream else check_writable(path.resolve().parent)


def save(path: Path, write: Writer) -> None:
    with tidying():
        write_file(path, write)
