"""Explicit SIMD for the Numba loops.

LLVM's vectorizer cannot keep a row of run-time width, or a tile of distances, in registers. A
``Lanes`` value is a plain LLVM vector, which every target splits into the registers that it has.
Offsets count elements from the start of a C-contiguous array, and nothing is bounds-checked.

Numba's cache does not watch this file: after changing it, touch the modules that import it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic, models, register_model

LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16
"""Two float32 registers, so that six accumulators and their operands fit the register file."""

_INT = ir.IntType(32)

trailing_zeros: Any = numbers.trailing_zeros


def loop(function: Callable[..., Any]) -> Any:
    """Compile a loop that releases the GIL, and cache it where a cache folder is writable."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # A read-only install and no home folder: compile on each start.
        compiled.enable_caching()
    return compiled


class Lanes(types.Type):
    """``LANES`` values of one dtype."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def _operation(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Turn an IR emitter into a Numba function whose type is ``result(*argument types)``.

    The emitter takes the builder and the values; an array arrives as its data pointer.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(
                    signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True
                )
            ]
            return emit(builder, *values) or context.get_dummy_value()

        def typer(context: Any, *kinds: Any) -> Any:
            return result(*kinds)(types.StarArgTuple.from_types(kinds)), codegen

        typer.__name__ = typer.__qualname__ = emit.__name__
        return intrinsic(typer)

    return decorate


def _call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, name), values, **options
    )


def _suffix(vector: Any) -> str:
    return f"v{LANES}{vector.element.intrinsic_name}"


def _indices(values: Any) -> Any:
    return ir.Constant(ir.VectorType(_INT, LANES), list(values))


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(empty, value, _INT(0))
    return builder.shuffle_vector(first, empty, _indices([0] * LANES))


def _address(builder: Any, data: Any, offset: Any) -> Any:
    vector = ir.VectorType(data.type.pointee, LANES)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    return builder.icmp_signed(
        "<", _indices(range(LANES)), _splat(builder, builder.trunc(count, _INT))
    )


@_operation(Lanes)
def splat(builder: Any, value: Any) -> Any:
    """One value in every lane."""
    return _splat(builder, value)


@_operation(lambda array, offset: Lanes(array.dtype))
def load(builder: Any, data: Any, offset: Any) -> Any:
    return builder.load(_address(builder, data, offset), align=1)


@_operation(lambda *kinds: types.none)
def store(builder: Any, data: Any, offset: Any, lanes: Any) -> None:
    builder.store(lanes, _address(builder, data, offset), align=1)


def _by_count(builder: Any, count: Any) -> Iterator[int | None]:
    """Branch on ``count``. The caller fills the branch of each multiple of eight, then the rest's.

    Masks come last: on AMD, a masked access that misses the cache is several times slower.
    """
    rest, after = builder.append_basic_block(), builder.append_basic_block()
    most = count.type(LANES)
    switch = builder.switch(
        builder.select(builder.icmp_signed("<", count, most), count, most), rest
    )
    for size in (*range(8, LANES + 1, 8), None):
        block = builder.append_basic_block() if size else rest
        if size:
            switch.add_case(size, block)
        builder.position_at_end(block)
        yield size
        builder.branch(after)
    builder.position_at_end(after)


@_operation(lambda array, offset, count: Lanes(array.dtype))
def load_first(builder: Any, data: Any, offset: Any, count: Any) -> Any:
    """Read at most ``count`` values; the other lanes are zero."""
    address = _address(builder, data, offset)
    vector = address.type.pointee
    name, result = f"llvm.masked.load.{_suffix(vector)}.p0", cgutils.alloca_once(builder, vector)
    for size in _by_count(builder, count):
        if size:
            part = ir.VectorType(vector.element, size)
            low = builder.load(builder.bitcast(address, part.as_pointer()), align=1)
            value = builder.shuffle_vector(
                low, part(None), _indices(min(i, size) for i in range(LANES))
            )
        else:
            value = _call(
                builder, name, vector, address, _INT(1), _first(builder, count), vector(None)
            )
        builder.store(value, result)
    return builder.load(result)


@_operation(lambda *kinds: types.none)
def store_first(builder: Any, data: Any, offset: Any, count: Any, lanes: Any) -> None:
    """Write at most ``count`` values."""
    address, name = _address(builder, data, offset), f"llvm.masked.store.{_suffix(lanes.type)}.p0"
    for size in _by_count(builder, count):
        if size:
            low = builder.shuffle_vector(lanes, lanes, ir.VectorType(_INT, size)(list(range(size))))
            builder.store(low, builder.bitcast(address, low.type.as_pointer()), align=1)
        else:
            _call(builder, name, ir.VoidType(), lanes, address, _INT(1), _first(builder, count))


def _prefetch(builder: Any, data: Any, offset: Any) -> None:
    address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))


@_operation(lambda *kinds: types.none)
def prefetch(builder: Any, data: Any, offset: Any) -> None:
    """Start to bring one cache line in. Any offset is safe."""
    _prefetch(builder, data, offset)


@_operation(lambda *kinds: types.none)
def prefetch_lanes(builder: Any, data: Any, offset: Any) -> None:
    """Start to bring in the cache lines of one ``load``."""
    for step in range(0, LANES, 8 if isinstance(data.type.pointee, ir.DoubleType) else 16):
        _prefetch(builder, data, builder.add(offset, offset.type(step)))


@_operation(lambda lanes: lanes.dtype)
def total(builder: Any, lanes: Any) -> Any:
    """The sum of the lanes."""
    element = lanes.type.element
    name = f"llvm.vector.reduce.fadd.{_suffix(lanes.type)}"
    return _call(builder, name, element, element(0), lanes, fastmath=("reassoc",))


@_operation(lambda *kinds: types.int64)
def less_bits(builder: Any, left: Any, right: Any) -> Any:
    """An integer whose bit i says whether ``left[i] < right[i]``."""
    bits = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


@_operation(lambda *kinds: types.int64)
def equal_bits(builder: Any, left: Any, right: Any) -> Any:
    """For integers: bit i says whether ``left[i] == right[i]``."""
    bits = builder.bitcast(builder.icmp_signed("==", left, right), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


@_operation(lambda left, right, yes, no: yes)
def where_less(builder: Any, left: Any, right: Any, yes: Any, no: Any) -> Any:
    """``where(left < right, yes, no)``."""
    return builder.select(builder.fcmp_ordered("<", left, right), yes, no)


@_operation(lambda before, lanes: lanes)
def shift_up(builder: Any, before: Any, lanes: Any) -> Any:
    """Move each value one lane up; the last lane of ``before`` comes in at the bottom."""
    return builder.shuffle_vector(before, lanes, _indices(range(LANES - 1, 2 * LANES - 1)))


@_operation(lambda left, right: left)
def add(builder: Any, left: Any, right: Any) -> Any:
    return builder.fadd(left, right)


@_operation(lambda left, right: left)
def subtract(builder: Any, left: Any, right: Any) -> Any:
    return builder.fsub(left, right)


@_operation(lambda left, right, addend: left)
def multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    """``left * right + addend``."""
    return _call(builder, f"llvm.fmuladd.{_suffix(left.type)}", left.type, left, right, addend)
