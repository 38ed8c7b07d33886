"""A strict stand-in for ``cupyx.scipy.sparse``: the real package's names, on SciPy's matrices."""

from types import ModuleType

import cupyx.scipy.sparse as real
import scipy.sparse

from tests.rig import arrays

PARTS = ("data", "indices", "indptr", "row", "col")


def _wrap(value):
    if not scipy.sparse.issparse(value):
        return arrays.wrap(value)
    if value.dtype.name not in ("bool", "float32", "float64"):
        raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
    matrix = object.__new__(getattr(sparse, type(value).__name__))
    matrix._scipy = value
    return matrix


def _call(twin, function, args, kwargs):
    """Nearly every sparse operation of CuPy waits for a size or a flag, so each counts a sync."""
    arrays.bind(twin, args, kwargs)
    result = function(*arrays.unwrap(args), **{k: arrays.unwrap(v) for k, v in kwargs.items()})
    arrays.record([getattr(result, "data", None), result])
    arrays.counts["syncs"] += 1
    return _wrap(result)


class spmatrix:
    __array_priority__ = 101

    def __init__(self, source, shape=None, dtype=None, copy=False):
        if scipy.sparse.issparse(source):
            source = source.copy()
        elif isinstance(source, tuple) and any(isinstance(part, list) for part in source):
            raise ValueError("data, indices, and indptr must be 1-D cupy arrays")
        kind = getattr(scipy.sparse, type(self).__name__)
        self._scipy = _call(None, kind, (source, shape, dtype, copy), {})._scipy

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        twin = None if name in PARTS else getattr(getattr(real, type(self).__name__), name)
        own = getattr(self._scipy, name)
        if not callable(own):
            return own if name in ("nnz", "shape") else _wrap(own)
        function = getattr(type(self._scipy), name)
        return lambda *args, **kwargs: _call(twin, function, (self, *args), kwargs)

    def __setattr__(self, name, value):
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            setattr(self._scipy, name, arrays.unwrap(value))

    def __reduce__(self):
        return _wrap, (self.get(),)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def get(self):
        size = sum(
            getattr(self._scipy, part).nbytes for part in PARTS if hasattr(self._scipy, part)
        )
        arrays.counts.update(syncs=3, copied=size)
        return self._scipy.copy()


def _operator(name):
    def function(matrix, *others):
        return getattr(matrix, name)(*others)

    return lambda *args: _call(None, function, args, {})


for _short in "add sub mul rmul truediv matmul rmatmul neg abs ne lt gt getitem".split():  # noqa: SIM905
    setattr(spmatrix, f"__{_short}__", _operator(f"__{_short}__"))


class _Module(ModuleType):
    def __getattr__(self, name):
        twin, own = getattr(real, name), getattr(scipy.sparse, name)
        if isinstance(own, ModuleType) or name.startswith("_"):
            raise AttributeError(f"The stand-in has no {self.__name__}.{name}")
        if isinstance(own, type):
            setattr(self, name, type(name, (spmatrix,), {}))
            return getattr(self, name)
        return lambda *args, **kwargs: _call(twin, own, args, kwargs)


sparse = _Module(real.__name__)
sparse.spmatrix = spmatrix
sparse.issparse = lambda value: isinstance(value, spmatrix)
