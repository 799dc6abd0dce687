"""Matrix products in which a row's result has the same bits whatever rows come with it.

BLAS makes no such promise, starts threads of its own, and is slow on six rows at a time.
"""

import math
from collections.abc import Callable

import numba
import numpy as np

from dragonfly_env.codes import simd
from dragonfly_env.codes.simd import LANES, load, multiply_add, repeat, store
from dragonfly_env.utils.compiled import kernel

BLOCK_ROWS = 6
"""Rows that `multiply` takes at a time. Their sums fit the registers of AVX2 and NEON too."""

inner_kernel = numba.njit(  # type: ignore[call-overload]
    forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)
"""For a part of another kernel. It has no entry from Python, and so compiles sooner."""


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


def product(rows: np.ndarray, packed: np.ndarray) -> np.ndarray:
    """`rows @ matrix` with zeros on the right up to whole vectors, for `packed = pack(matrix)`."""
    out = np.empty((len(rows), len(packed) * LANES), np.float32)
    # Numba would compile again for a read-only array.
    multiply(np.require(rows, np.float32, ["C", "W"]), packed, out)
    return out


def multiplier(matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function that gives `rows @ matrix` in float32."""
    packed, columns = pack(matrix), matrix.shape[1]
    return lambda rows: product(rows, packed)[:, :columns]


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
def _find_nonzeros(rows: np.ndarray, row: int, length: int, places: np.ndarray) -> int:
    """Write `flatnonzero(rows[row, :length])` to `places`, and return how many there are."""
    count = 0
    for start in range(0, length, 4 * LANES):
        bits = 0
        for column in range(start, min(start + 4 * LANES, length), LANES):
            bits |= simd.nonzero_bits(load(rows, row, column)) << (column - start)
        while bits:
            places[count] = start + simd.lowest_bit(bits)
            count += 1
            bits &= bits - 1
    return count


@inner_kernel
def multiply_sparse(
    rows: np.ndarray, row: int, matrix: np.ndarray, out: np.ndarray, places: np.ndarray
) -> None:
    """`out[row] = rows[row] @ matrix` by the row's non-zeros alone. `places` is scratch space.

    Terms are added in `multiply`'s order, so the two give the same bits.
    """
    count = _find_nonzeros(rows, row, len(matrix), places)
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
