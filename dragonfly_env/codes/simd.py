"""Vectors of 16 float32 for Numba kernels, and the matrix products that are built on them.

They are LLVM's own vectors, which it lowers to whatever the CPU has: one AVX-512 register, two of
AVX2, four of NEON. Nothing here checks an index. Numba's disk cache doesn't notice a change to this
file in the kernels of other files: delete `__pycache__` after one.

In a product, a row's result has the same bits whatever rows come with it. BLAS makes no such
promise, starts threads of its own, and is slow on six rows at a time.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import models, overload, register_model

from dragonfly_env.utils.compiled import kernel

LANES = 16
BLOCK_ROWS = 6
"""Rows that `multiply` takes at a time. Their sums fit the registers of AVX2 and NEON too."""

inner_kernel = numba.njit(  # type: ignore[call-overload]
    forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)
"""For a part of another kernel. It has no entry from Python, and so compiles sooner."""

# Numba's own annotations would have callers pass the typing context, which Numba itself supplies.
intrinsic: Callable[..., Any] = extending.intrinsic

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_PLACES = ir.VectorType(ir.IntType(32), LANES)


class VectorType(types.Type):
    """Numba's name for the vector."""


vector = VectorType("float32x16")
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _lanewise(emit: Callable[..., Any], result: Any = vector) -> Any:
    """A function for kernels, whose code is `emit(builder, *vectors)`. It repeats any scalar."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def widen(value: Any, kind: Any) -> Any:
            if kind == vector:
                return value
            scalar = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, _PLACES(None))

        return emit(builder, *map(widen, cgutils.unpack_tuple(builder, *values), *signature.args))

    return intrinsic(lambda _, *kinds: (result(types.StarArgTuple.from_types(kinds)), generate))


def _llvm(name: str, builder: Any, *values: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, values)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _clip(builder: Any, value: Any, limit: Any) -> Any:
    capped = builder.select(builder.fcmp_ordered("<", value, limit), value, limit)
    return _larger(builder, capped, builder.fneg(limit))


def _fold(combine: Callable[..., Any], builder: Any, value: Any) -> Any:
    """Combine the lanes pairwise, in an order that is the same on every CPU."""
    for distance in (8, 4, 2, 1):
        partners = _PLACES([i ^ distance for i in range(LANES)])
        value = combine(builder, value, builder.shuffle_vector(value, value, partners))
    return builder.extract_element(value, ir.IntType(32)(0))


def _nonzero_bits(builder: Any, value: Any) -> Any:
    flags = builder.fcmp_ordered("!=", value, _VECTOR(None))
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))


repeat = _lanewise(lambda builder, value: value)
"""The scalar in every lane."""
multiply_add = _lanewise(partial(_llvm, "fmuladd"))
"""`a·b + c`, fused where the CPU can."""
magnitude = _lanewise(partial(_llvm, "fabs"))
"""`|a|` in each lane."""
maximum = _lanewise(_larger)
"""The larger of `a` and `b` in each lane."""
clip = _lanewise(_clip)
"""`a` held within `±b`."""
total = _lanewise(partial(_fold, ir.IRBuilder.fadd), types.float32)
"""The sum of the lanes."""
largest = _lanewise(partial(_fold, _larger), types.float32)
"""The largest lane."""
nonzero_bits = _lanewise(_nonzero_bits, types.int64)
"""An integer whose bit i says that lane i isn't zero."""
count_nonzero = _lanewise(lambda builder, a: builder.ctpop(_nonzero_bits(builder, a)), types.int64)
"""How many lanes aren't zero."""


def _define(symbol: Callable[..., Any], instruction: Callable[..., Any]) -> None:
    apply = _lanewise(instruction)
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if vector in (a, b) else None)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    if (kind.dtype, kind.ndim, kind.layout) != (types.float32, 2, "C"):
        raise TypeError(f"vectors lie in C-ordered matrices of float32, not in {kind}")
    array = context.make_array(kind)(context, builder, values[0])
    index = [context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + 16]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return vector(matrix, row, column), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """`matrix[row, column : column + 16] = value`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values), align=4)

    return types.void(matrix, row, column, vector), generate


def padded(length: int) -> int:
    """`length`, rounded up to whole vectors."""
    return -(-length // LANES) * LANES


def aligned_zeros(*shape: int) -> np.ndarray:
    """Float32 zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    buffer = np.zeros(size + LANES, np.float32)
    start = -buffer.ctypes.data // 4 % LANES
    return buffer[start : start + size].reshape(shape)


def pad_columns(matrix: np.ndarray) -> np.ndarray:
    """An aligned float32 copy, widened with zeros to whole vectors."""
    wide = aligned_zeros(len(matrix), padded(matrix.shape[1]))
    wide[:, : matrix.shape[1]] = matrix
    wide[np.abs(wide) < 1e-20] = 0  # The far tails of an atom would make slow subnormal products.
    return wide


def pack(matrix: np.ndarray) -> np.ndarray:
    """The matrix as `multiply` reads it: strips of 16 columns, each laid out in one row."""
    strips = pad_columns(matrix).reshape(len(matrix), -1, LANES).swapaxes(0, 1)
    packed = aligned_zeros(len(strips), len(matrix) * LANES)
    packed.reshape(strips.shape)[:] = strips
    return packed


def product(rows: np.ndarray, packed: np.ndarray, columns: int | None = None) -> np.ndarray:
    """`rows @ matrix`, for `packed = pack(matrix)`. It is padded, unless given its `columns`."""
    out = np.empty((len(rows), len(packed) * LANES), np.float32)
    # Numba would compile again for a read-only array.
    multiply(np.require(rows, np.float32, ["C", "W"]), packed, out)
    return out[:, :columns]


@kernel
def multiply(rows: np.ndarray, packed: np.ndarray, out: np.ndarray) -> None:
    """`product`, written to `out`."""
    last = len(rows) - 1
    for strip in range(len(packed)):
        for r0 in range(0, len(rows), BLOCK_ROWS):
            r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
            r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
            s0 = s1 = s2 = s3 = s4 = s5 = repeat(0)
            for k in range(packed.shape[1] // LANES):
                entries = load(packed, strip, k * LANES)
                s0 = multiply_add(rows[r0, k], entries, s0)
                s1 = multiply_add(rows[r1, k], entries, s1)
                s2 = multiply_add(rows[r2, k], entries, s2)
                s3 = multiply_add(rows[r3, k], entries, s3)
                s4 = multiply_add(rows[r4, k], entries, s4)
                s5 = multiply_add(rows[r5, k], entries, s5)
            store(out, r0, strip * LANES, s0)
            store(out, r1, strip * LANES, s1)
            store(out, r2, strip * LANES, s2)
            store(out, r3, strip * LANES, s3)
            store(out, r4, strip * LANES, s4)
            store(out, r5, strip * LANES, s5)


@inner_kernel
def multiply_sparse(
    rows: np.ndarray, row: int, matrix: np.ndarray, out: np.ndarray, places: np.ndarray
) -> None:
    """`out[row] = rows[row] @ matrix` by the row's non-zeros alone. `places` gets their places.

    Terms are added in `multiply`'s order, so the two give the same bits.
    """
    count = 0
    for start in range(0, len(matrix), 4 * LANES):
        bits = 0
        for column in range(start, min(start + 4 * LANES, len(matrix)), LANES):
            bits |= nonzero_bits(load(rows, row, column)) << (column - start)
        while bits:
            places[count] = start + trailing_zeros(bits)  # type: ignore[call-arg]
            count += 1
            bits &= bits - 1

    column = 0
    # Seven sums keep the multipliers busy, and span a 10×10 tile.
    while column + 7 * LANES <= matrix.shape[1]:
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = repeat(0)
        for index in range(count):
            k = places[index]
            weight = repeat(rows[row, k])
            s0 = multiply_add(weight, load(matrix, k, column), s0)
            s1 = multiply_add(weight, load(matrix, k, column + LANES), s1)
            s2 = multiply_add(weight, load(matrix, k, column + 2 * LANES), s2)
            s3 = multiply_add(weight, load(matrix, k, column + 3 * LANES), s3)
            s4 = multiply_add(weight, load(matrix, k, column + 4 * LANES), s4)
            s5 = multiply_add(weight, load(matrix, k, column + 5 * LANES), s5)
            s6 = multiply_add(weight, load(matrix, k, column + 6 * LANES), s6)
        store(out, row, column, s0)
        store(out, row, column + LANES, s1)
        store(out, row, column + 2 * LANES, s2)
        store(out, row, column + 3 * LANES, s3)
        store(out, row, column + 4 * LANES, s4)
        store(out, row, column + 5 * LANES, s5)
        store(out, row, column + 6 * LANES, s6)
        column += 7 * LANES
    while column < matrix.shape[1]:
        s0 = repeat(0)
        for index in range(count):
            k = places[index]
            s0 = multiply_add(rows[row, k], load(matrix, k, column), s0)
        store(out, row, column, s0)
        column += LANES
