"""A strict stand-in for CuPy's arrays and functions, on host memory.

A name or keyword works only if the real package has it, and NumPy then does the arithmetic. The
stand-in also refuses what CuPy accepts but gets wrong: indices out of range, which wrap round, and
racing writes or floating-point atomics, which differ from run to run.
"""

import inspect
import re
from collections import Counter
from functools import cache
from types import ModuleType, SimpleNamespace

import cupy as real
import numpy as np

counts = Counter()
"""Totals of "launches", "syncs", "operations", "bytes", and bytes "copied" to or from the host."""


def _names(text):
    return frozenset(text.split())


TAKE_HOST_DATA = _names("array asarray asanyarray result_type can_cast shape ndim size isscalar")
TAKE_SEQUENCES = _names("concatenate stack hstack vstack column_stack dstack ravel_multi_index")
NO_LAUNCH = TAKE_HOST_DATA | _names("empty empty_like")
SYNCING = _names(
    "nonzero flatnonzero argwhere unique unique_counts unique_inverse unique_values bincount "
    "histogram compress extract delete trim_zeros setdiff1d union1d intersect1d nanmin nanmax "
    "eigh eigvalsh svd qr cholesky solve inv pinv lstsq"
)
DATA = _names(
    "a b v x y x1 x2 m A ar arr ary array a1 a2 condition element test_elements keys weights "
    "values indices tup out"
)
"""Parameters that must be on the device. NumPy would take a list."""
HOST_NUMBERS = _names("shape newshape axis minlength kth reps k N M n num start stop step")
ATOMIC_DTYPES = _names("int32 int64 uint32 uint64 float32 float64")


def unwrap(value, host_allowed=False):
    if isinstance(value, ndarray):
        return value._host
    if isinstance(value, list | tuple):
        return type(value)(unwrap(item, host_allowed) for item in value)
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>: move it to the device first")
    return getattr(value, "_scipy", value)


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "biufc" or value.dtype.char in "gG":
            raise ValueError(f"Unsupported dtype {value.dtype}")
        array = object.__new__(ndarray)
        array._host = np.asarray(value)
        return array
    if isinstance(value, list | tuple):
        items = [wrap(item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return value


def _arrays(value):
    if isinstance(value, list | tuple):
        return [array for item in value for array in _arrays(item)]
    return [value] if isinstance(value, np.ndarray | np.generic) else []


def record(touched, operations=None):
    """Count one launch that moves each of these arrays once."""
    arrays = _arrays(touched)
    counts["launches"] += 1
    counts["bytes"] += sum(array.nbytes for array in arrays)
    largest = max((array.size for array in arrays), default=0)
    counts["operations"] += largest if operations is None else operations


@cache
def _signature(function):
    """Compiled functions give theirs only in the first line of the docstring."""
    if function is None:
        return None
    try:
        return inspect.signature(function)
    except ValueError:
        line = re.search(r"\((.*?)\)( ->.*)?$", (function.__doc__ or "").partition("\n")[0])
        if not line:
            return None
        scope, parameters = {}, re.sub(r"\b\w+ (?=\w)", "", line[1])
        exec(f"def function({parameters}): pass", scope)
        return inspect.signature(scope["function"])


def bind(function, args, kwargs):
    signature = _signature(function)
    return signature.bind(*args, **kwargs).arguments if signature else {}


def _check(name, given):
    for key, value in given.items():
        items = value if isinstance(value, tuple) else (value,)
        if key in HOST_NUMBERS and any(isinstance(item, ndarray) for item in items):
            raise TypeError(f"{name}: {key} must be a host number, not a device array")
        listed = isinstance(value, list | tuple | range)
        if key in DATA and listed and name not in TAKE_HOST_DATA | TAKE_SEQUENCES:
            raise TypeError(f"{name}: {key} must be a device array, not a {type(value).__name__}")
    if given.get("kind") not in (None, "stable"):
        raise ValueError(f"{name}: kind can only be None or 'stable'")
    if name == "bincount" and given.get("weights") is not None:
        raise TypeError("weighted bincount adds with atomics: use backend.segment_sum")
    if name == "searchsorted" and np.isscalar(given["v"]):
        raise NotImplementedError("searchsorted: v must be a device array")


def call(name, twin, function, args, kwargs):
    """Run NumPy's ``function`` as CuPy's ``twin`` would be run."""
    given = bind(twin, args, kwargs)
    _check(name, given)
    out, lenient = kwargs.get("out"), name in TAKE_HOST_DATA
    source = args[0] if args and isinstance(args[0], ndarray) else None
    args = unwrap(args, lenient)
    kwargs = {key: unwrap(value, lenient) for key, value in kwargs.items() if key != "blocking"}
    if name in ("argsort", "sort"):
        kwargs["kind"] = "stable"
    with np.errstate(all="ignore"):
        result = function(*args, **kwargs)
    if out is None and source is not None and result is source._host:
        return source
    if name.startswith("empty"):
        result.ravel("K").view(np.uint8).fill(0xFF if result.dtype.kind == "f" else 0x7B)
    elif lenient and isinstance(result, np.ndarray) and source is None:
        result = result.copy("K")
        counts.update(launches=1, copied=result.nbytes)
    inputs = _arrays([args, list(kwargs.values())])
    is_view = isinstance(result, np.ndarray) and out is None and "out" not in given
    is_view = is_view and any(np.may_share_memory(result, array) for array in inputs)
    if name not in NO_LAUNCH and not is_view:
        inner = args[0].shape[-1] if name in ("matmul", "dot") and np.ndim(args[0]) else 0
        record([inputs, result], 2 * inner * result.size if inner else None)
    counts["syncs"] += name in SYNCING or (name == "where" and len(args) == 1)
    counts["syncs"] += name == "bincount"  # for its check, and again for its length
    counts["syncs"] += 2 * (name == "repeat" and isinstance(given["repeats"], ndarray))
    if name in ("array_equal", "allclose", "count_nonzero"):
        result = np.asarray(result)
    return wrap(result) if out is None else out


class Ufunc:
    def __init__(self, name):
        self.__name__, self._numpy = name, getattr(np, name)

    def __call__(self, *args, out=None, dtype=None, casting="same_kind"):
        if any(isinstance(arg, list | tuple | range) for arg in args):
            raise TypeError(f"{self.__name__}: Unsupported type <class 'list'>")
        kwargs = {"out": out, "dtype": dtype, "casting": casting, "order": "C"}
        return call(self.__name__, None, self._numpy, args, kwargs)

    def __getattr__(self, method):
        supported = {"reduce": "add multiply", "accumulate": "add multiply", "reduceat": "add"}
        if method != "outer" and self.__name__ not in supported.get(method, "").split():
            raise AttributeError(f"`cupy.{self.__name__}.{method}` is not supported")
        function = getattr(self._numpy, method)
        return lambda *args, **kwargs: call(method, None, function, args, kwargs)

    def at(self, target, indices, values):
        if self.__name__ not in ("add", "maximum", "minimum"):
            raise NotImplementedError(f"`cupy.{self.__name__}.at` is not supported")
        if target.dtype.name not in ATOMIC_DTYPES:
            raise TypeError(f"cupy.{self.__name__}.at does not support {target.dtype}")
        if self.__name__ == "add" and target.dtype.kind == "f":
            raise TypeError("add.at adds with atomics: use backend.segment_sum")
        call("at", None, self._numpy.at, (target, indices, values), {})


class ndarray:
    """Not a subclass of NumPy's, so that host code cannot read it by accident."""

    __slots__ = ("__weakref__", "_host")
    __array_priority__ = 100
    __hash__ = None
    device = SimpleNamespace(id=0)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        twin, own = getattr(real.ndarray, name), getattr(self._host, name)
        if not callable(own):
            return wrap(own)
        if name in ("item", "tolist", "tobytes"):
            counts["syncs"] += 1
            return own
        function = getattr(np.ndarray, name)
        return lambda *args, **kwargs: call(name, twin, function, (self, *args), kwargs)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._host.ctypes.data)

    @property
    def flags(self):
        names = "c_contiguous", "f_contiguous", "owndata"
        return SimpleNamespace(**{name: getattr(self._host.flags, name) for name in names})

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__

    def get(self, stream=None, order="C"):
        counts.update(syncs=1, copied=self._host.nbytes)
        return self._host.copy(order)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *args, out=(None,), **kwargs):
        return getattr(getattr(cupy, ufunc.__name__), method)(*args, out=out[0], **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        module = cupy.linalg if function.__module__ == "numpy.linalg" else cupy
        if np.ndarray in types or not hasattr(module, function.__name__):
            return NotImplemented
        return getattr(module, function.__name__)(*args, **kwargs)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=False, **kwargs):
        if stream is False:
            raise RuntimeError("Unsupported device in DLTensor.")
        return self._host.__dlpack__()

    def __reduce__(self):
        return wrap, (self.get(),)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return f"device {self._host!r}"

    def _key(self, key):
        """The index for NumPy, and whether it gathers. CuPy takes host indices too."""
        parts = unwrap(key if isinstance(key, tuple) else (key,), True)
        gathers = [np.asarray(part) for part in parts if isinstance(part, np.ndarray | list)]
        counts["syncs"] += sum(part.dtype == bool for part in gathers)
        # An ellipsis makes a single element a view, as it is in CuPy.
        return (parts if any(part is ... for part in parts) else (*parts, ...)), gathers

    def __getitem__(self, key):
        key, gathers = self._key(key)
        result = self._host[key]
        if gathers:
            record([gathers, result, result])
        return wrap(result)

    def __setitem__(self, key, value):
        key, gathers = self._key(key)
        if not (np.isscalar(value) or isinstance(value, ndarray)):
            raise TypeError(f"Unsupported type {type(value)}: move it to the device first")
        with np.errstate(all="ignore"):
            value = np.array(unwrap(value)).astype(self.dtype)
        self._host[key] = value
        written = self._host[key]
        record([gathers, value, written])
        if gathers and ((written != value) & (value == value)).any():
            raise IndexError("Different values race for one element: a GPU may keep any of them")


def _scalar(convert):
    return lambda self, *args: convert(self.get()[()], *args)


def _operator(name, swap=False, in_place=False):
    ufunc = Ufunc(name)

    def method(self, *others):
        if others and not isinstance(others[0], ndarray | np.ndarray | np.generic | int | float):
            if isinstance(others[0], list | tuple):
                raise TypeError(f"Unsupported type {type(others[0])}")
            return NotImplemented
        return ufunc(
            *((*others, self) if swap else (self, *others)), out=self if in_place else None
        )

    return method


for _convert in (bool, int, float, format, str):
    setattr(ndarray, f"__{_convert.__name__}__", _scalar(_convert))
for _pair in _names(
    "eq:equal ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal neg:negative "
    "pos:positive abs:absolute invert:invert add:add sub:subtract mul:multiply truediv:divide "
    "floordiv:floor_divide mod:remainder pow:power matmul:matmul and:bitwise_and or:bitwise_or "
    "xor:bitwise_xor lshift:left_shift rshift:right_shift divmod:divmod"
):
    _short, _long = _pair.split(":")
    setattr(ndarray, f"__{_short}__", _operator(_long))
    if hasattr(real.ndarray, f"__r{_short}__"):
        setattr(ndarray, f"__r{_short}__", _operator(_long, swap=True))
    if hasattr(real.ndarray, f"__i{_short}__"):
        setattr(ndarray, f"__i{_short}__", _operator(_long, in_place=True))


class Namespace(ModuleType):
    """The names of a CuPy module, with the behaviour of its NumPy twin."""

    def __init__(self, cupy_module, numpy_module):
        super().__init__(cupy_module.__name__)
        self.__spec__ = cupy_module.__spec__
        self._modules = cupy_module, numpy_module

    def __getattr__(self, name):
        twin, own = (getattr(module, name) for module in self._modules)
        if isinstance(own, ModuleType) or not (twin is own or callable(own)):
            raise AttributeError(f"The stand-in has no {self.__name__}.{name}")
        if twin is own:
            value = own
        elif isinstance(own, np.ufunc):
            value = Ufunc(name)
        else:

            def value(*args, **kwargs):
                return call(name, twin, own, args, kwargs)

        setattr(self, name, value)
        return value


def _from_dlpack(array, *, device=None, copy=None):
    if array.__dlpack_device__()[0] != 2:
        raise ValueError("CPU arrays cannot be directly imported to CuPy.")
    capsule = array.__dlpack__(stream=1)
    return wrap(np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule)))


cupy = Namespace(real, np)
cupy.__version__, cupy.ndarray, cupy.from_dlpack = real.__version__, ndarray, _from_dlpack
cupy.asnumpy = lambda a: a.get() if isinstance(a, ndarray) else np.asarray(a)
cupy.linalg = Namespace(real.linalg, np.linalg)
