"""Neuro-DP's inner loops, compiled.

Equation 8, for a sample with features v and target β, is

    r ← r + η·(β − v·r)·v

The weights only ever move along samples, so they are `r₀ + Vᵀα`, and an update adds to one α.
With a ridge λ the error is `β − v·r − λ·α`: the same method on the rows of `[V, √λ·I]`.
"""

import numpy as np

from dragonfly_env.utils.compiled import kernel

_ANY_ORDER = {"reassoc", "contract"}


@kernel
def shuffled_orders(orders: np.ndarray, words: np.ndarray) -> None:
    """Fill each row with a permutation, by Fisher and Yates, from as many random uint32s."""
    for sweep in range(len(orders)):
        order = orders[sweep]
        for i in range(len(order)):
            j = (np.uint64(words[sweep, i]) * np.uint64(i + 1)) >> np.uint64(32)
            order[i] = order[j]
            order[j] = i


@kernel(fastmath=_ANY_ORDER)
def sweep_gram(
    gram: np.ndarray,
    errors: np.ndarray,
    alphas: np.ndarray,
    steps: np.ndarray,
    orders: np.ndarray,
    goal: float,
    norms: np.ndarray,
) -> int:
    """Equation 8 on `gram = V·Vᵀ + λ·I`, at n² a sweep. It keeps every sample's error current.

    Each row of `orders` is a sweep, after which the errors' norm goes into `norms`. Returns the
    number of sweeps made, which is fewer once that norm has reached `goal`.
    """
    count = len(errors)
    for sweep in range(len(orders)):
        order = orders[sweep]
        # Four updates share one pass over the errors, which is where the time goes.
        for at in range(0, count - 3, 4):
            a, b, c, d = order[at], order[at + 1], order[at + 2], order[at + 3]
            row_a, row_b, row_c, row_d = gram[a], gram[b], gram[c], gram[d]
            da = steps[a] * errors[a]
            db = steps[b] * (errors[b] - da * row_a[b])
            dc = steps[c] * (errors[c] - da * row_a[c] - db * row_b[c])
            dd = steps[d] * (errors[d] - da * row_a[d] - db * row_b[d] - dc * row_c[d])
            alphas[a] += da
            alphas[b] += db
            alphas[c] += dc
            alphas[d] += dd
            for i in range(count):
                errors[i] -= da * row_a[i] + db * row_b[i] + dc * row_c[i] + dd * row_d[i]
        for a in order[count - count % 4 :]:
            da = steps[a] * errors[a]
            alphas[a] += da
            for i in range(count):
                errors[i] -= da * gram[a, i]
        norms[sweep] = np.sqrt(_dot(errors, errors))
        if norms[sweep] <= goal:
            return sweep + 1
    return len(orders)


@kernel(fastmath=_ANY_ORDER)
def _dot(row: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for i in range(len(row)):
        total += row[i] * weights[i]
    return total


@kernel(fastmath=_ANY_ORDER)
def sweep_rows(
    rows: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    ridge: float,
    alphas: np.ndarray,
    steps: np.ndarray,
    orders: np.ndarray,
    goal: float,
    norms: np.ndarray,
) -> int:
    """As `sweep_gram`, but on the weights, at n·p a sweep: for more samples than features."""
    for sweep in range(len(orders)):
        for s in orders[sweep]:
            change = steps[s] * (targets[s] - _dot(rows[s], weights) - ridge * alphas[s])
            alphas[s] += change
            for i in range(len(weights)):
                weights[i] += change * rows[s, i]
        total = 0.0
        for s in range(len(rows)):
            total += (targets[s] - _dot(rows[s], weights) - ridge * alphas[s]) ** 2
        norms[sweep] = np.sqrt(total)
        if norms[sweep] <= goal:
            return sweep + 1
    return len(orders)


@kernel(fastmath=_ANY_ORDER)
def times(rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """`out = rows @ weights` in float64, without the float64 copy that NumPy would make.

    Four rows share each load of the weights, so that only the speed of memory limits it.
    """
    whole = len(rows) - len(rows) % 4
    for s in range(0, whole, 4):
        a = b = c = d = 0.0
        for i in range(len(weights)):
            a += rows[s, i] * weights[i]
            b += rows[s + 1, i] * weights[i]
            c += rows[s + 2, i] * weights[i]
            d += rows[s + 3, i] * weights[i]
        out[s], out[s + 1], out[s + 2], out[s + 3] = a, b, c, d
    for s in range(whole, len(rows)):
        out[s] = _dot(rows[s], weights)


@kernel(fastmath=_ANY_ORDER)
def transposed_times(rows: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """`rows.T @ alphas`, likewise."""
    out = np.zeros(rows.shape[1])
    whole = len(rows) - len(rows) % 4
    for s in range(0, whole, 4):
        a, b, c, d = alphas[s], alphas[s + 1], alphas[s + 2], alphas[s + 3]
        for i in range(len(out)):
            out[i] += a * rows[s, i] + b * rows[s + 1, i] + c * rows[s + 2, i] + d * rows[s + 3, i]
    for s in range(whole, len(rows)):
        for i in range(len(out)):
            out[i] += alphas[s] * rows[s, i]
    return out
