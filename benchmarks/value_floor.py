"""How much of the game's optimal values can't be told from an observation.

An optimal value depends on the whole flight, and a scene shows five steps of it. The least RMS
error that any function of the scene can have, on the paths of `Lookahead(5)`, has two bounds:

- Below: the spread of the value over flights that agree up to the last frame shown, down to the
  dragonfly's intentions, and then go their own ways. No observation tells them apart.
- Above: the error of boosted trees that are given the targets' positions in those frames.
"""

import itertools
from random import Random
from typing import Any

import gymnasium as gym
import numpy as np
import typer
from sklearn.ensemble import HistGradientBoostingRegressor

from agents import Lookahead, policy_values
from dragonfly_env.builtin import flights
from dragonfly_env.models import TrackingModel
from dragonfly_env.models.model import game_rewards

DISCOUNTS = np.array([0.7, 0.9, 0.99])
PREVIEW, LOSE_AT, DIFFICULTY = 5, 3, "medium"
STAGES = flights.FRAME_SHAPE[0]
BRANCHES = 3  # The stages of each flight at which another future is drawn.


def best_returns(model: Any, steps: int) -> np.ndarray:
    """The most that the next `steps` steps can earn, `(discounts, stages, states)`."""
    costs = np.array([model.cost(stage, np.arange(model.n_states)) for stage in range(STAGES)])
    rewards, goes_on = game_rewards(costs, model.cost_limit), costs <= model.cost_limit
    values = np.zeros((len(DISCOUNTS), *costs.shape))
    for _ in range(steps):
        entering = rewards + DISCOUNTS[:, np.newaxis, np.newaxis] * goes_on * values
        values[:, :-1] = entering[:, 1:, model.successors[..., 0].T].max(axis=2)
    return values


def other_future(index: int, known: int, rng: np.random.Generator) -> np.ndarray:
    """Built-in flight `index` for its first `known` frames, and then a fresh draw."""
    grade = flights.GRADES[DIFFICULTY]
    random = Random(index * len(flights.DIFFICULTIES) + flights.DIFFICULTIES.index(DIFFICULTY))

    def fly(branches: bool) -> np.ndarray | None:
        path = flights._Flier(random, grade).fly()
        points = list(itertools.islice(path, known))
        if branches:
            random.seed(int(rng.integers(2**63)))
        points += itertools.islice(path, STAGES - known)
        flight = np.array([(round(point.real), round(point.imag)) for point in points])
        return flight if grade.ratio[0] <= flights.greedy_ratio(flight) < grade.ratio[1] else None

    start = random.getstate()
    while fly(branches=False) is None:
        start = random.getstate()
    while True:
        random.setstate(start)
        if (flight := fly(branches=True)) is not None:
            return flight


def measure(count: int) -> dict[str, np.ndarray]:
    """Each bound for each discount, from the first `count` flights."""
    env: Any = gym.make("DragonflyTrack-v0", task=range(count), preview=PREVIEW, lose_at=LOSE_AT)
    planner, rng, stages = (
        Lookahead(env, depth=PREVIEW),
        np.random.default_rng(0),
        range(STAGES - 1),
    )
    variances, observations, plans, rests = [], [], [], []
    for index, scenario in enumerate(env.unwrapped.scenarios):
        model = scenario.model
        path = policy_values(env, planner, task_index=index).occupancy[:-1].argmax(axis=1)
        values = best_returns(model, STAGES)[:, stages, path]
        plans.append(best_returns(model, PREVIEW)[:, stages, path].T)
        rests.append(values.T - plans[-1])
        observations.append([*map(scenario.observe, stages, path)])
        for stage in rng.choice(stages, BRANCHES, replace=False):
            # The dragonfly's heading in the last frame shown gives away one more step.
            flight = other_future(index, min(STAGES, stage + PREVIEW + 2), rng)
            other = TrackingModel(model.lattice, flight, lose_at=LOSE_AT)
            gaps = best_returns(other, STAGES)[:, stage, path[stage]] - values[:, stage]
            variances.append(gaps**2 / 2)

    # The tracker's place in the frame is left out, since a black background doesn't show it.
    seen, rest = np.concatenate(observations), np.concatenate(rests)
    clock, offsets = seen[:, :1], seen[:, 3:]
    shown = np.hstack([offsets, offsets[:, 2:] - offsets[:, :-2], np.concatenate(plans)])
    lower = np.mean(variances, axis=0) ** 0.5
    return {
        "at least": lower,
        "  its standard error": np.std(variances, axis=0) / len(variances) ** 0.5 / (2 * lower),
        "at most": held_out_errors(np.hstack([clock, shown]), rest),
        "at most, with no clock": held_out_errors(shown, rest),
    }


def held_out_errors(features: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The trees' RMS error for each column of `wanted`, on the last quarter of the flights."""
    cut = len(features) * 3 // 4
    trees = HistGradientBoostingRegressor(max_iter=300, random_state=0)
    found = [trees.fit(features[:cut], each[:cut]).predict(features[cut:]) for each in wanted.T]
    return ((found - wanted[cut:].T) ** 2).mean(axis=1) ** 0.5


def main(count: int = 2000) -> None:
    print(f"{'discount':24}" + "".join(f"{discount:8}" for discount in DISCOUNTS))
    for name, errors in measure(count).items():
        print(f"{name:24}" + "".join(f"{error:8.4f}" for error in errors))


if __name__ == "__main__":
    typer.run(main)
