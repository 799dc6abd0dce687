"""The two scores of a representation, both on tasks that the fit never saw."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from agents import FittedQ
from agents.bootstrap import Estimate, bootstrap
from agents.neuro_dp.fitted_q import _flatten, _hold_out
from agents.neuro_dp.q_samples import choose_stages
from agents.playing import play
from agents.probe.readout import Examples, fit_readout, offsets_at, places_near_target
from agents.probe.splitting import check_unseen, clusters_of
from agents.representations import Representation, find_representation
from dragonfly_env import InputError, Task, load_suite
from dragonfly_env.codes import ImageEncoder
from dragonfly_env.envs import core_of
from dragonfly_env.features import NoiseSource, Place, observer_of
from dragonfly_env.suite.score import interquartile_mean
from dragonfly_env.utils.errors import whole_number
from dragonfly_env.utils.progress import progress
from dragonfly_env.wrappers.observations import RegionObservation

TRAIN_SIZE, TEST_SIZE = 40, 50
PREVIEW = 5
_SAMPLES_A_TASK = 290
_READOUT_STATES_A_STAGE = 6
_READOUT_STAGES = 30
# As many features as the motion codes have. Unlike `NoiseObservation`, it suits any region sizes.
_NOISE = Representation(lambda env: RegionObservation(env, NoiseSource(1176, seed=0)))
NO_MODEL = "no-model"
"""The control for an `ImageEncoder`: its own steps, on pictures that no model has touched."""
_CONTROLS = {"noise": _NOISE, NO_MODEL: Representation.on_scene(ImageEncoder(np.asarray))}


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
            that the commands take, such as `"motion"` or the controls `"noise"` and `"no-model"`.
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
    episodes = progress(play(agent, test_env), "Playing", len(test))
    ratios = np.array([episode["ratio_to_optimum"] for episode in episodes])
    errors, places, guesses = [], [], []
    for index, scenario in enumerate(progress(core_of(test_env).scenarios, "Reading out")):
        stages = rng.permutation(len(test[index].targets) - 1)[:_READOUT_STAGES]
        asked = places_near_target(scenario, sorted(stages.tolist()), 1, rng)
        guesses.append(readout(_hashed(agent, test_env, asked)))
        errors.append(np.linalg.norm(guesses[-1] - offsets_at(asked), axis=1).mean())
        places += asked
    clusters = clusters_of(test)
    return Score(
        features=gym.spaces.flatdim(test_env.observation_space),
        cost=bootstrap(ratios, interquartile_mean, clusters=clusters),
        offset_error=bootstrap(errors, clusters=clusters),
        ratios=ratios,
        places=places,
        offsets=offsets_at(places),
        guesses=np.concatenate(guesses),
    )


def coded_envs(
    encoder: Any, train: list[Task], test: list[Task], seed: int | None
) -> tuple[gym.Env, gym.Env]:
    """The training env and the test env. With no seed, nothing is fitted: that only checks them."""
    if isinstance(encoder, str):
        representation = _CONTROLS.get(encoder.lower()) or find_representation(encoder)
    elif isinstance(encoder, Representation):
        representation = encoder
    else:
        representation = Representation.on_scene(encoder)
    preview = representation.preview or PREVIEW
    bare = [gym.make("DragonflyTrack-v0", task=tasks, preview=preview) for tasks in (train, test)]
    check_unseen(train, test)
    fitted = representation.fit(bare[0], seed) if representation.fit and seed is not None else {}
    train_env, test_env = (representation.apply(env, **fitted) for env in bare)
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
