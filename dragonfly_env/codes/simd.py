"""Vectors of 16 float32 for Numba kernels, with `+ - * /` and a few functions.

They are LLVM's own vectors, which it lowers to whatever the CPU has: one AVX-512 register, two of
AVX2, four of NEON. Nothing here checks an index. Numba's disk cache doesn't notice a change to
this file: delete `__pycache__` after one.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16

# Numba's own annotations would have callers pass the typing context, which Numba itself supplies.
intrinsic: Callable[..., Any] = extending.intrinsic

_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class VectorType(types.Type):
    """Numba's name for the vector."""


vector = VectorType("float32x16")
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _lanewise(emit: Callable[..., Any], result: Any, *kinds: Any) -> tuple[Any, Any]:
    """An intrinsic's signature and code. A scalar argument is repeated in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def widen(value: Any, kind: Any) -> Any:
            if kind == vector:
                return value
            scalar = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

        return emit(builder, *map(widen, values, signature.args))

    return result(*kinds), generate


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, values)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(builder: Any, combine: Callable[..., Any], value: Any) -> Any:
    """Combine the lanes pairwise, in an order that is the same on every CPU."""
    for distance in (8, 4, 2, 1):
        partners = ir.VectorType(ir.IntType(32), LANES)([i ^ distance for i in range(LANES)])
        value = combine(builder, value, builder.shuffle_vector(value, value, partners))
    return builder.extract_element(value, ir.IntType(32)(0))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    index = [context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _is_matrix(kind: Any) -> bool:
    return (kind.dtype, kind.ndim, kind.layout) == (types.float32, 2, "C")


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + 16]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return (vector(matrix, row, column), generate) if _is_matrix(matrix) else None


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """`matrix[row, column : column + 16] = value`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values), align=4)

    return (types.void(matrix, row, column, vector), generate) if _is_matrix(matrix) else None


@intrinsic
def repeat(_: Any, scalar: Any) -> Any:
    """The scalar in every lane."""
    return _lanewise(lambda builder, value: value, vector, scalar)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a·b + c`, fused where the CPU can."""
    return _lanewise(lambda builder, *values: _call(builder, "fmuladd", *values), vector, a, b, c)


@intrinsic
def magnitude(_: Any, a: Any) -> Any:
    """`|a|` in each lane."""
    return _lanewise(lambda builder, value: _call(builder, "fabs", value), vector, a)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of `a` and `b` in each lane."""
    return _lanewise(_larger, vector, a, b)


@intrinsic
def clip(_: Any, a: Any, level: Any) -> Any:
    """`a` held within `±level`."""

    def emit(builder: Any, value: Any, limit: Any) -> Any:
        capped = builder.select(builder.fcmp_ordered("<", value, limit), value, limit)
        return _larger(builder, capped, builder.fneg(limit))

    return _lanewise(emit, vector, a, level)


@intrinsic
def total(_: Any, a: Any) -> Any:
    """The sum of the lanes."""
    return _lanewise(lambda builder, v: _fold(builder, ir.IRBuilder.fadd, v), types.float32, a)


@intrinsic
def largest(_: Any, a: Any) -> Any:
    """The largest lane."""
    return _lanewise(lambda builder, v: _fold(builder, _larger, v), types.float32, a)


@intrinsic
def nonzero_bits(_: Any, a: Any) -> Any:
    """An integer whose bit i says that lane i isn't zero."""

    def emit(builder: Any, value: Any) -> Any:
        flags = builder.fcmp_ordered("!=", value, _VECTOR(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return _lanewise(emit, types.int64, a)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest set bit of a non-zero integer."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    """How many bits of an integer are set."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.ctpop(values[0])


def _define(symbol: Callable[..., Any], instruction: Callable[..., Any]) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise(instruction, vector, a, b)

    @overload(symbol)
    def on_vectors(a, b):  # type: ignore[no-untyped-def]  # Numba wants the two signatures equal.
        return (lambda a, b: apply(a, b)) if vector in (a, b) else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
