"""The incremental gradient method, equation 8."""

from functools import partial

import numpy as np

from agents.neuro_dp.linear import Solution, squared_norms, times, transposed_times, upper_gram
from dragonfly_env import InputError

_LARGEST_BLOCK = 256

# It gives up when this many sweeps have lowered the best residual by less than 1%.
_PATIENCE = 2000


class IncrementalSolver:
    """Makes sweeps of gradient steps (equation 8) over the samples `rows`, which must be nonzero.

    Args:
        step_size: η. `"normalized"` is `1/‖v‖²` for each sample, and `"fixed"` the least of those.
        rng: shuffles each sweep. With None, samples come in order.
        ridge: the penalty on the weights' squared norm.
    """

    def __init__(
        self,
        rows: np.ndarray,
        *,
        step_size: float | str = "normalized",
        rng: np.random.Generator | None = None,
        ridge: float = 0.0,
        max_sweeps: int,
    ) -> None:
        self._rows, self._rng, self._ridge, self._max_sweeps = rows, rng, ridge, max_sweeps
        self._gram = None
        if len(rows) <= rows.shape[1]:
            upper = upper_gram(rows)
            self._gram = np.ascontiguousarray(upper + np.triu(upper, 1).T)
            self._gram[np.diag_indices(len(rows))] += ridge
        norms = squared_norms(rows) + ridge if self._gram is None else self._gram.diagonal()
        if step_size == "normalized":
            self._steps = 1 / norms
        else:
            self._steps = np.full(len(rows), 1 / norms.max() if step_size == "fixed" else step_size)
        self._safe_step = 1 / norms.max()

    def solve(self, targets: np.ndarray, goal: float) -> Solution:
        """Sweep from zero weights until the errors' norm is at most `goal`, or stops falling."""
        from agents.neuro_dp import kernels

        targets = np.array(targets, float)
        alphas, change = np.zeros(len(targets)), np.zeros(self._rows.shape[1])
        initial = np.linalg.norm(targets)
        if self._gram is None:
            sweep = partial(kernels.sweep_rows, self._rows, targets, change, float(self._ridge))
        else:
            sweep = partial(kernels.sweep_gram, self._gram, targets)

        norms, done = np.empty(0), 0
        best, best_at, latest = initial, 0, initial
        # In a fixed order, the residual can swing up for thousands of sweeps on its way to zero.
        patience = np.inf if self._rng is None and self._gram is not None else _PATIENCE
        while latest > goal and done < self._max_sweeps and done - best_at < patience:
            orders = self._orders(min(max(done, 16), _LARGEST_BLOCK, self._max_sweeps - done))
            block = np.empty(len(orders))
            block = block[: sweep(alphas, self._steps.astype(float), orders, float(goal), block)]
            norms = np.concatenate([norms, block])
            done, latest = len(norms), block[-1]
            if not latest < 1e12 * initial:
                raise InputError(
                    f"equation 8 diverges at step_size={self._steps.max():g}. "
                    f"These features are safe up to {self._safe_step:.3g}."
                )
            if block.min() < 0.99 * best:
                best, best_at = block.min(), done
        if self._gram is not None:
            change = transposed_times(self._rows, alphas)
        return Solution(change, times(self._rows, change), norms, has_settled=bool(latest <= goal))

    def _orders(self, sweeps: int) -> np.ndarray:
        from agents.neuro_dp import kernels

        orders = np.tile(np.arange(len(self._rows), dtype=np.uint32), (sweeps, 1))
        if self._rng is not None:
            words = self._rng.bit_generator.random_raw((orders.size + 1) // 2).view(np.uint32)
            kernels.shuffled_orders(orders, words[: orders.size].reshape(orders.shape))
        return orders
