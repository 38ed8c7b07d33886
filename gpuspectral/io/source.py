"""An input file, and what the user has said about it."""

import errno
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
FORMATS = {".npy": "npy", ".npz": "npz", ".mtx": "mtx", ".parquet": "parquet", ".pq": "parquet"}
OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM)


@dataclass(frozen=True)
class Source:
    """A file to read. Whatever is left at its default is worked out from the file."""

    path: Path
    id: str | None = None
    columns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"

    @property
    def compression(self) -> str | None:
        """The codec that the file's name announces."""
        return COMPRESSIONS.get(self.path.suffix.lower())

    @property
    def format(self) -> str:
        """One of ``FORMATS``, or "text". A folder is a Parquet data set."""
        if self.path.is_dir():
            return "parquet"
        name = Path(self.path.stem) if self.compression else self.path
        return FORMATS.get(name.suffix.lower(), "text")

    def open(self) -> pa.NativeFile:
        """The file's text, decompressed and as UTF-8."""
        stream = pa.input_stream(bytes_named(self.path), compression=self.compression)
        return pa.transcoding_input_stream(stream, self.encoding, "utf-8")


def bytes_named(path: Path) -> pa.NativeFile:
    """Open a local file for Arrow, which would take some names for addresses, or expand a ``~``."""
    return pa.OSFile(bytes(path.absolute()))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report whatever is wrong with a file as a ``ValueError`` that names it."""
    try:
        if not path.exists():
            raise ValueError("no such file")
        if not (path.is_file() or path.is_dir()):
            raise ValueError("it is a pipe or a device; save the data to a file first")
        yield
    except MemoryError:
        raise
    except (OSError, EOFError, BadZipFile, zlib.error) as error:
        if getattr(error, "errno", None) in OUT_OF_ROOM:
            raise
        raise ValueError(f"{path}: cannot be read: {error}") from error
    except (ValueError, pa.ArrowException) as error:
        raise ValueError(f"{path}: {error}") from error
