"""From an encoder's feature maps to play: a linear readout, and the one planner on what it says.

The readout has one weight for each channel, the same in every cell. It gives the log odds that each
cell holds the target, under a softmax over a frame's cells.
"""

from typing import Any

import gymnasium as gym
import numpy as np

from agents.planner import Planner
from dragonfly_env import Scenario, Task
from dragonfly_env.codes.image_models import Shape

STEP = 1.0
"""The spread of the target's step between frames, in regions."""
START = 0.5
"""The spread of the first target around the tracker's start, in regions."""
JUMP = 1e-3
"""The probability that the target jumps anywhere, and that a map says nothing."""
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
        first, second = ((features[s], shares[s]) for s in (np.s_[:middle], np.s_[middle:]))
        fits, least_loss = [weights, weights], np.inf
        for candidate in RIDGES:
            fits = [minimize(*first, candidate, fits[0]), minimize(*second, candidate, fits[1])]
            loss = _loss(fits[0], *second, 0)[0] + _loss(fits[1], *first, 0)[0]
            if loss > least_loss:
                break
            ridge, weights, least_loss = candidate, np.mean(fits, axis=0), loss
    return (minimize(features, shares, ridge, weights) / spread).astype(np.float32)


def minimize(
    features: np.ndarray, shares: np.ndarray, ridge: float, start: np.ndarray
) -> np.ndarray:
    """The w that minimizes the frames' summed cross-entropy, plus `ridge·‖w‖²/2`, by L-BFGS."""
    from scipy import optimize

    solver = {"method": "L-BFGS-B", "jac": True, "options": {"maxiter": _MOST_STEPS, "ftol": 1e-4}}
    return optimize.minimize(_loss, start, (features, shares, ridge), **solver).x


def _loss(
    weights: np.ndarray, features: np.ndarray, shares: np.ndarray, ridge: float
) -> tuple[float, np.ndarray]:
    from scipy.special import log_softmax

    rows = features.reshape(-1, len(weights))
    log_odds = (rows @ weights.astype(np.float32)).reshape(shares.shape)
    log_chances = log_softmax(log_odds, axis=1)
    loss = ridge * (weights @ weights) / 2 - (shares * log_chances).sum(dtype=float)
    return loss, ridge * weights + (np.exp(log_chances) - shares).ravel() @ rows


def cell_centers(task: Task, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The x of each column and the y of each row of `maps`, in the task's pixels."""
    sides = zip(task.footage.shape[:0:-1], maps.shape[:0:-1], strict=True)
    xs, ys = ((np.arange(cells) + 0.5) * pixels / cells - 0.5 for pixels, cells in sides)
    return xs, ys


def found_share(task: Task, maps: np.ndarray) -> float:
    """The share of frames whose best cell is centered within one region of the target."""
    xs, ys = cell_centers(task, maps)
    rows, columns = np.divmod(maps.reshape(len(maps), -1).argmax(axis=1), len(xs))
    distances = np.hypot(xs[columns] - task.targets[:, 0], ys[rows] - task.targets[:, 1])
    return float(np.mean(distances <= task.region_size))


class MapPlanner(Planner):
    """Plans as `Lookahead` does, on beliefs about one task's target in place of the truth.

    A hidden Markov model, in which the target walks at random, joins the maps of all frames up to
    the end of the env's preview. It gives each of the next stages a distribution over the cells.
    The planner minimizes the expected squared distance, capped where the target would be lost.

    Args:
        maps: `(stages, rows, columns)`, the log odds that each cell holds the target.
    """

    def __init__(self, env: gym.Env, task: Task, maps: np.ndarray) -> None:
        from scipy.special import softmax

        super().__init__(env)
        self._xs, self._ys = cell_centers(task, maps)
        self._across = _walk(self._xs, STEP * task.region_size)
        self._down = _walk(self._ys, STEP * task.region_size)
        self._seen = softmax(maps.astype(float), axis=(1, 2)) + JUMP / maps[0].size
        [from_start] = self._squared_distances(np.array([task.start]))
        belief = softmax(-from_start / (2 * (START * task.region_size) ** 2))
        self._filtered = []
        for seen in self._seen:
            self._filtered.append(_normalized(belief * seen))
            belief = _mixed(self._down.T @ self._filtered[-1] @ self._across)

    def beliefs(self, stage: int, last: int) -> list[np.ndarray]:
        """The distributions at the stages after `stage`, given the maps up to `last`."""
        beliefs, later = [], np.ones_like(self._seen[0])
        for ahead in range(last, stage, -1):
            beliefs.append(_normalized(self._filtered[ahead] * later))
            later = _mixed(self._down @ _normalized(self._seen[ahead] * later) @ self._across.T)
        return beliefs[::-1]

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        model: Any = scenario.model
        moves = model.successors[..., 0]
        beliefs = self.beliefs(stage, min(stage + scenario.preview, len(self._seen) - 1))
        layers = [states]
        for _ in beliefs:
            layers.append(np.unique(moves[layers[-1]]))
        # Staying is an action, so the last layer holds all the others.
        positions = model.positions[layers[-1]]
        costs = self._squared_distances(positions).clip(max=model.cost_limit)
        values = np.zeros(model.n_states)
        for belief in beliefs[::-1]:
            to_come = values[moves[layers[-1]]].min(axis=1)
            values[layers[-1]] = np.tensordot(costs, belief) + to_come
        return values[moves[states]]

    def _squared_distances(self, points: np.ndarray) -> np.ndarray:
        x, y = points.T[:, :, None, None]
        return (x - self._xs) ** 2 + (y - self._ys[:, None]) ** 2


def _walk(centers: np.ndarray, spread: float) -> np.ndarray:
    """The probability of going from each cell to each other, along one axis."""
    # The target may be anywhere within either cell.
    variance = spread**2 + (np.ptp(centers) / max(1, len(centers) - 1)) ** 2 / 6
    weights = np.exp(-((centers[:, None] - centers) ** 2) / (2 * variance))
    return weights / weights.sum(axis=1, keepdims=True)


def _mixed(weights: np.ndarray) -> np.ndarray:
    return (1 - JUMP) * weights + JUMP / weights.size


def _normalized(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()
