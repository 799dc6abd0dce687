"""One stage's regression, from the features of its samples to weights."""

from dataclasses import dataclass, field

import numpy as np

from agents.neuro_dp.direct import DirectSolver
from agents.neuro_dp.incremental import IncrementalSolver
from agents.neuro_dp.linear import squared_norms, times
from agents.neuro_dp.settings import Settings
from dragonfly_env import InputError

_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class StageFit:
    """How one stage's fit went. Residuals are norms of errors, relative to that of the targets.

    Attributes:
        samples: the number of states fitted.
        sweeps: the incremental solver's passes over them.
        residual: the final residual, over all the samples.
        lookalikes: the number of samples whose features are all zero, or the same as another's.
        unavoidable_residual: the residual that those samples would leave under any function of the
            features.
        has_settled: False if more sweeps could have done better.
        history: the residual over the distinct samples, after each sweep.
    """

    stage: int
    samples: int
    sweeps: int
    residual: float
    lookalikes: int
    unavoidable_residual: float
    has_settled: bool
    history: np.ndarray = field(repr=False, compare=False, default_factory=lambda: np.empty(0))


class Regression:
    """Fits `offset + features @ weights` to targets, as often as needed for the same features.

    States with the same features become one sample with their mean target. A flat region has the
    zero code, whose value would be 0 for any weights, and a minimizer would head straight for it.
    So the offset is the mean target of those states, or of all states if none is flat.
    """

    def __init__(self, features: np.ndarray, settings: Settings, rng: np.random.Generator) -> None:
        self._settings = settings
        self._groups, firsts = _group_identical(features)
        self._counts = np.bincount(self._groups)
        self._is_flat = ~np.asarray(features.any(axis=1))[firsts]
        kept = firsts[~self._is_flat]
        self._rows = features if len(kept) == len(features) else features[kept]
        self._solver: DirectSolver | IncrementalSolver | None = None
        if len(kept):
            # Relative to the features' size, so that one value suits any representation.
            ridge = settings.ridge and settings.ridge * squared_norms(self._rows).mean()
            if settings.solver == "direct":
                self._solver = DirectSolver(self._rows, ridge=ridge)
            else:
                self._solver = IncrementalSolver(
                    self._rows,
                    step_size=settings.step_size,
                    rng=rng if settings.shuffle else None,
                    ridge=ridge,
                    max_sweeps=settings.max_sweeps,
                )

    def fit(
        self, stage: int, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, float, np.ndarray, StageFit]:
        """Fit from `weights` on. Return the new weights, offset, fitted values and `StageFit`."""
        means = np.bincount(self._groups, targets) / self._counts
        offset = 0.0
        if self._settings.baseline:
            offset = float(means[self._is_flat].mean() if self._is_flat.any() else targets.mean())
        scale = max(float(np.linalg.norm(targets)), _TINY)

        fitted, norms, has_settled = np.full(len(means), offset), np.empty(0), True
        if self._solver is not None:
            is_used = ~self._is_flat
            if weights.any():
                fitted[is_used] += times(self._rows, weights)
            remainder = (means - fitted)[is_used]
            scale = max(scale, _TINY if targets.any() else float(np.linalg.norm(remainder)))
            solution = self._solver.solve(remainder, self._settings.tolerance * scale)
            weights = weights + solution.change
            fitted[is_used] += solution.fitted
            norms, has_settled = solution.residual_norms, solution.has_settled

        best_possible = np.where(self._is_flat, offset, means)
        record = StageFit(
            stage=stage,
            samples=len(targets),
            sweeps=len(norms),
            residual=float(np.linalg.norm(fitted[self._groups] - targets)) / scale,
            lookalikes=int(self._counts[(self._counts > 1) | self._is_flat].sum()),
            unavoidable_residual=float(np.linalg.norm(best_possible[self._groups] - targets))
            / scale,
            has_settled=has_settled,
            history=(norms / scale).astype(np.float32),
        )
        return weights, offset, fitted[self._groups], record


def _group_identical(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group of equal rows, numbered in order of appearance, and each group's first."""
    checksums = features.view(np.uint32).sum(axis=1, dtype=np.uint32)
    _, places, counts = np.unique(checksums, return_inverse=True, return_counts=True)
    leaders, seen = np.arange(len(features)), dict[bytes, int]()
    for row in np.flatnonzero(counts[places] > 1).tolist():
        leaders[row] = seen.setdefault(features[row].tobytes(), row)
    firsts, groups = np.unique(leaders, return_inverse=True)
    return groups, firsts


def memory_needed(samples: int, features: int, solver: str) -> int:
    """About the most bytes that a `Regression` of this size holds at once."""
    side = min(samples, features)
    gram = 8 * side**2 if solver == "direct" else 24 * side**2 * (samples <= features)
    return 4 * samples * features + gram


def check_memory(samples: int, features: int, solver: str) -> None:
    """Refuse a regression that this machine can't hold."""
    import psutil

    needed, available = memory_needed(samples, features, solver), psutil.virtual_memory().available
    if needed > available:
        raise InputError(
            f"fitting {samples:,} states on {features:,} features needs about "
            f"{needed / 1e9:,.1f} GB, and {available / 1e9:.1f} GB are free. Fit fewer states "
            "(samples=), fewer tasks at once, or fewer features."
        )
