"""The files that hold whole matrices: NumPy's, SciPy's and Matrix Market."""

import codecs
import io
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from gpuspectral.io.source import Source
from gpuspectral.io.tables import find, listed

MATRIX_FORMATS = ("npy", "npz", "mtx")


def read_matrix(source: Source) -> tuple[Any, np.ndarray | None]:
    """A dense or sparse matrix, and its ids if ``source.id`` names an array beside it."""
    if source.compression and source.format != "mtx":
        raise ValueError("only text is read compressed; unpack it first")
    if source.id is not None and source.format != "npz":
        raise ValueError("it has no named columns, so --id cannot be used")
    ids = None
    if source.format == "mtx":
        matrix = _matrix_market(source)
    elif source.format == "npy":
        matrix = np.lib.format.open_memmap(source.path, "r")
    else:
        matrix, ids = _archive(source)
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(f"it must hold a matrix with rows and columns, not shape {matrix.shape}")
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"it must hold real numbers, not {matrix.dtype}")
    if ids is not None and ids.shape != matrix.shape[:1]:
        raise ValueError(f"the ids have shape {ids.shape}, for {matrix.shape[0]:,} rows")
    if ids is not None and ids.dtype.kind == "S":
        ids = np.char.decode(ids, "utf-8")
    return matrix, ids


def _matrix_market(source: Source) -> Any:
    from scipy import sparse
    from scipy.io import mmread

    with source.open() as stream:
        content = stream.read().removeprefix(codecs.BOM_UTF8)
    try:
        matrix = mmread(io.BytesIO(content), spmatrix=True)
    except OverflowError as error:
        raise ValueError(str(error)) from error
    return matrix.tocsr() if sparse.issparse(matrix) else matrix


def _archive(source: Source) -> tuple[Any, np.ndarray | None]:
    with source.path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        names = archive.files
        ids = None if source.id is None else archive[names[find(names, source.id)]]
        if {"format", "data", "shape"} <= set(names):
            from scipy import sparse

            matrix = sparse.load_npz(source.path)
            if hasattr(matrix, "check_format"):
                matrix.check_format()  # an index out of range would crash the compiled loops
            return matrix.tocsr(), ids
        matrices = _matrices(source.path)
        usual = [name for name in matrices if name.lower() in ("x", "edges")]
        if len(chosen := usual or matrices) != 1:
            raise ValueError(f"it must hold one matrix, or one named X, but holds {listed(names)}")
        return archive[chosen[0]], ids


def _matrices(path: Path) -> list[str]:
    """The names of an archive's matrices of numbers, found without reading them."""
    names = []
    with ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                # Later versions of the format serve record arrays.
                if name.endswith(".npy") and np.lib.format.read_magic(member) == (1, 0):
                    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                    if len(shape) == 2 and dtype.kind in "biufc":
                        names.append(name.removesuffix(".npy"))
    return names
