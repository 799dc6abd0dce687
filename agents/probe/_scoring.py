"""The two scores that rank encoders, both on tasks that the fit never saw."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from agents import FittedQ, evaluate
from agents._fitted_q.agent import _flatten, _hold_out
from agents._fitted_q.samples import choose_stages
from agents.bench.statistics import RESAMPLES, Estimate, interquartile_mean
from agents.probe._readout import Examples, fit_readout, offsets_at, places_near_target
from agents.representations import Representation, find_representation
from dragonfly_env import InputError, Task, load_suite
from dragonfly_env._progress import progress
from dragonfly_env.envs import core_of
from dragonfly_env.errors import whole_number
from dragonfly_env.features import NoiseSource, Place, observer_of
from dragonfly_env.suite._score import ratio as _ratio
from dragonfly_env.wrappers.observations import RegionObservation

TRAIN_SIZE, TEST_SIZE = 40, 50
PREVIEW = 5
_SAMPLES_A_TASK = 290
_READOUT_STATES_A_STAGE = 6
_READOUT_STAGES = 30
# As many features as the motion codes have. Unlike `NoiseObservation`, it suits any region sizes.
_NOISE = Representation(lambda env: RegionObservation(env, NoiseSource(1176, seed=0)))


@dataclass(frozen=True)
class Score:
    """What `score` found. Each estimate has a `value` and a 95% `interval` over the test tasks.

    Attributes:
        features: the number of features in an observation.
        cost: the interquartile mean of `FittedQ`'s cost over the optimal cost, so 1 is optimal.
        offset_error: the mean distance, in regions, from a linear readout's guess to the target.
        ratios: each test task's cost over the optimum.
        places: the test states of the readout, each a scenario, a stage and a state.
        offsets, guesses: `(places, 2)`, the target's true and read-out offsets, in regions.
    """

    features: int
    cost: Estimate
    offset_error: Estimate
    ratios: np.ndarray = field(repr=False)
    places: Sequence[Place] = field(repr=False)
    offsets: np.ndarray = field(repr=False)
    guesses: np.ndarray = field(repr=False)

    def __str__(self) -> str:
        return (
            f"cost over the optimum {show_estimate(self.cost)}, "
            f"offset error {show_estimate(self.offset_error)} regions"
        )


def show_estimate(estimate: Estimate) -> str:
    """As `1.05 [1.02, 1.10]`."""
    value, *ends = (
        "∞" if number == math.inf else f"{number:.{2 if number < 10 else 0}f}"
        for number in (estimate.value, *(estimate.interval or ()))
    )
    return f"{value} [{', '.join(ends)}]" if ends else value


def score(
    encoder: str | Representation | Callable[[np.ndarray], Any],
    train: Sequence[Task] | None = None,
    test: Sequence[Task] | None = None,
    *,
    seed: int = 0,
) -> Score:
    """Fit `FittedQ` and a readout of the target's offset on `train`, and score both on `test`.

    Args:
        encoder: an encoder of scenes, such as an `ImageEncoder`, or a `Representation`, or a name
            that the commands take, such as `"motion"` or the control `"noise"`.
        train: by default, the first 40 tasks of the suite's `train` split.
        test: by default, the suite's `validation` split. It may share no task or clip with `train`.
        seed: draws the states, and seeds a representation that is fitted.
    """
    seed = whole_number("seed", seed)
    train = load_suite()["train"][:TRAIN_SIZE] if train is None else list(train)
    test = load_suite()["validation"][:TEST_SIZE] if test is None else list(test)
    train_env, test_env = coded_envs(encoder, train, test, seed)

    samples = _SAMPLES_A_TASK * len(train)
    agent = FittedQ(train_env, samples=samples, seed=seed).learn()
    readout = _fit_readout(agent, train_env, samples, seed)

    rng = np.random.default_rng(seed)
    ratios, errors, places, guesses = [], [], [], []
    for index, scenario in enumerate(progress(core_of(test_env).scenarios, "Scoring")):
        result = evaluate(agent, test_env, task_index=index)
        ratios.append(_ratio(result.cost, result.optimal_cost))
        stages = rng.permutation(len(test[index].targets) - 1)[:_READOUT_STAGES]
        asked = places_near_target(scenario, sorted(stages.tolist()), 1, rng)
        guesses.append(readout(_hashed(agent, test_env, asked)))
        errors.append(np.linalg.norm(guesses[-1] - offsets_at(asked), axis=1).mean())
        places += asked
    groups = _by_clip(test)
    return Score(
        features=gym.spaces.flatdim(test_env.observation_space),
        cost=_bootstrap(interquartile_mean, np.array(ratios), groups),
        offset_error=_bootstrap(np.mean, np.array(errors), groups),
        ratios=np.array(ratios),
        places=places,
        offsets=offsets_at(places),
        guesses=np.concatenate(guesses),
    )


def split_by_clip(tasks: Sequence[Task], *, seed: int = 0) -> tuple[list[Task], list[Task]]:
    """Training tasks, and test tasks from a third of the clips. No clip is in both.

    Each list takes one task from every clip before it takes a second from any, so that the start
    of a list is as varied as it can be.
    """
    groups = _by_clip(tasks)
    if len(groups) < 2:
        raise InputError(f"holding out by clip takes at least two clips, not {len(groups)}")
    rng = np.random.default_rng(whole_number("seed", seed))
    shuffled = [rng.permutation(groups[index]) for index in rng.permutation(len(groups))]
    count = round(len(groups) / 3)

    def in_turns(clips: list[np.ndarray]) -> list[Task]:
        turns = [pair for clip in clips for pair in enumerate(clip)]
        return [tasks[index] for _, index in sorted(turns, key=lambda pair: pair[0])]

    return in_turns(shuffled[count:]), in_turns(shuffled[:count])


def coded_envs(
    encoder: Any, train: list[Task], test: list[Task], seed: int | None
) -> tuple[gym.Env, gym.Env]:
    """The training env and the test env. With no seed, nothing is fitted: that only checks them."""
    if isinstance(encoder, str):
        representation = _NOISE if encoder.lower() == "noise" else find_representation(encoder)
    elif isinstance(encoder, Representation):
        representation = encoder
    else:
        representation = Representation.on_scene(encoder)
    preview = representation.preview or PREVIEW
    bare = [gym.make("DragonflyTrack-v0", task=tasks, preview=preview) for tasks in (train, test)]
    clips = {task.clip for task in train} & {task.clip for task in test} - {None}
    if clips or set(train) & set(test):
        shared = f"the clip {min(map(str, clips))}" if clips else "a task"
        raise InputError(
            f"train and test share {shared}, and the scores are of unseen tasks. "
            "split_by_clip(tasks) makes two lists that share none."
        )
    fitted = representation.fit(bare[0], seed) if representation.fit and seed is not None else {}
    train_env, test_env = (representation.wrap(env, **fitted) for env in bare)
    if train_env.observation_space.shape != test_env.observation_space.shape:
        raise InputError(
            "a representation of the region needs one region size for training and testing, and "
            f"these tasks have {train[0].region_size} and {test[0].region_size}"
        )
    return train_env, test_env


def _fit_readout(
    agent: FittedQ, env: gym.Env, samples: int, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    """The same seed gives the agent's own stages, where most states are encoded already."""
    rng = np.random.default_rng(seed)
    runs = choose_stages(core_of(env).scenarios, samples, rng)
    spared = _hold_out([scenario for scenario, _ in runs])
    fitted: list[list[Place]] = []
    held_out: list[list[Place]] = []
    for scenario, stages in runs:
        places = places_near_target(scenario, stages, _READOUT_STATES_A_STAGE, rng)
        (held_out if scenario in spared else fitted).append(places)

    def examples_of(places: Sequence[Place]) -> Examples:
        return _hashed(agent, env, places), offsets_at(places)

    return fit_readout(examples_of, agent._hashing.shape[1], fitted, held_out)


def _hashed(agent: FittedQ, env: gym.Env, places: Sequence[Place]) -> np.ndarray:
    """The env's features of these states, cut down to a manageable number as the agent's are."""
    return _flatten(observer_of(env).gather(places), env.observation_space) @ agent._hashing


def _by_clip(tasks: Sequence[Task]) -> list[list[int]]:
    """The indices of each clip's tasks. A task that has no clip stands alone."""
    groups: dict[str | int, list[int]] = {}
    for index, task in enumerate(tasks):
        groups.setdefault(task.clip or index, []).append(index)
    return list(groups.values())


def _bootstrap(
    statistic: Callable[[np.ndarray], Any], values: np.ndarray, groups: list[list[int]]
) -> Estimate:
    """A percentile interval. The tasks of one clip are alike, so they are drawn together."""
    if len(groups) < 2:
        return Estimate(float(statistic(values)), None)
    rng, parts = np.random.default_rng(0), [values[group] for group in groups]
    draws = (rng.integers(len(parts), size=len(parts)) for _ in range(RESAMPLES))
    resampled = [statistic(np.concatenate([parts[i] for i in drawn])) for drawn in draws]
    low, high = np.quantile(resampled, [0.025, 0.975], method="inverted_cdf")
    return Estimate(float(statistic(values)), (float(low), float(high)))
