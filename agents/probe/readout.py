"""The linear readout, which turns a feature map into the log odds that each cell holds the target.

It has one weight for each channel, the same in every cell, and a softmax over a frame's cells.
"""

import numpy as np

from dragonfly_env.codes.image_models import Shape

RIDGES = (100.0, 10.0, 1.0, 0.1)
"""The penalties to choose from. The default, for a single frame, is the second."""
_MOST_STEPS = 100
# Without this share of the mean spread, a channel that hardly ever responds would be magnified.
_LEAST_SPREAD = 0.05


def cell_shares(places: np.ndarray, grid: Shape) -> np.ndarray:
    """`(n, cells)`: each place `(x, y)` in [0, 1]², shared among the four nearest cells.

    The cells' centers, weighted so, average to the place, so a readout can learn to place the
    target more finely than a cell.
    """
    down, across = (
        (1 - np.abs((along * count - 0.5).clip(0, count - 1)[:, None] - np.arange(count))).clip(0)
        for along, count in zip(places.T[::-1], grid, strict=True)
    )
    return (down[:, :, None] * across[:, None]).reshape(len(places), -1)


def fit_readout(maps: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The weights for maps `(n, rows, columns, channels)` whose targets are at `places`.

    The ridge is chosen by fitting each half of these frames, and testing on the other half.
    """
    shares = cell_shares(places, (maps.shape[1], maps.shape[2])).astype(np.float32)
    features = maps.reshape(len(maps), -1, maps.shape[-1])
    spread = features.std(axis=(0, 1), dtype=float)
    spread += _LEAST_SPREAD * spread.mean() or 1
    features = ((features - features.mean(axis=(0, 1), dtype=float)) / spread).astype(np.float32)

    ridge, weights = RIDGES[1], np.zeros(len(spread))
    if middle := len(maps) // 2:
        halves = [(features[part], shares[part]) for part in (np.s_[:middle], np.s_[middle:])]
        fits, least_loss = [weights, weights], np.inf
        for candidate in RIDGES:
            fits = [minimize(*half, candidate, old) for half, old in zip(halves, fits, strict=True)]
            loss = sum(
                _loss(fit, *half, 0)[0] for fit, half in zip(fits, halves[::-1], strict=True)
            )
            if loss > least_loss:
                break
            ridge, weights, least_loss = candidate, np.mean(fits, axis=0), loss
    return (minimize(features, shares, ridge, weights) / spread).astype(np.float32)


def minimize(
    features: np.ndarray, shares: np.ndarray, ridge: float, start: np.ndarray
) -> np.ndarray:
    """The w that minimizes the frames' summed cross-entropy, plus `ridge·‖w‖²/2`, by L-BFGS."""
    from scipy import optimize

    options = {"maxiter": _MOST_STEPS, "ftol": 1e-4}
    arguments = features, shares, ridge
    return optimize.minimize(_loss, start, arguments, "L-BFGS-B", jac=True, options=options).x


def _loss(
    weights: np.ndarray, features: np.ndarray, shares: np.ndarray, ridge: float
) -> tuple[float, np.ndarray]:
    from scipy.special import log_softmax

    rows = features.reshape(-1, len(weights))
    log_chances = log_softmax((rows @ weights.astype(np.float32)).reshape(shares.shape), axis=1)
    loss = ridge * (weights @ weights) / 2 - (shares * log_chances).sum(dtype=float)
    return loss, ridge * weights + (np.exp(log_chances) - shares).ravel() @ rows
