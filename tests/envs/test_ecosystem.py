from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3.common import env_checker as sb3_checker
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from dragonfly_env import wrappers
from dragonfly_env.codes import GaborCode

IDS = [f"DragonflyTrack{kind}-v0" for kind in ("", "Pixels", "Sparse", "Overcomplete")]

# Gymnasium's checker says this of every wrapper, and checking the wrapper is the point.
pytestmark = pytest.mark.filterwarnings("ignore:.*is different from the unwrapped version")


def row_means(regions):
    return regions.mean(axis=2).reshape(len(regions), -1)


WRAPPERS = {
    "pixels": wrappers.PixelObservation,
    "flat pixels": partial(wrappers.PixelObservation, flatten=True),
    "wide color pixels": partial(wrappers.PixelObservation, view=3, color=True, append="stage"),
    "centered": partial(wrappers.CenteredObservation, append="state"),
    "whitened": partial(wrappers.WhitenedObservation, view=3),
    "sparse": partial(wrappers.SparseCodeObservation, overcompleteness=2.25),
    "own code": partial(wrappers.SparseCodeObservation, code=GaborCode(seed=3, penalty=0.1)),
    "own encoder": partial(wrappers.FeatureObservation, encoder=row_means, color=True),
    "noise": wrappers.NoiseObservation,
    "regret": wrappers.RegretInfo,
}


def check_everything(env):
    check_env(env)
    sb3_checker.check_env(env)
    rebuilt = gym.make(env.spec)
    assert rebuilt.observation_space == env.observation_space
    assert data_equivalence(rebuilt.reset(seed=1), env.reset(seed=1), exact=True)


@pytest.mark.parametrize("env_id", [*IDS, "DragonflyChase-v0"])
@pytest.mark.slow
def test_every_id_passes_both_checkers_and_rebuilds_from_json(env_id):
    env = gym.make(env_id)
    check_everything(env)
    assert (
        gym.make(EnvSpec.from_json(env.spec.to_json())).observation_space == env.observation_space
    )


@pytest.mark.parametrize("name", WRAPPERS)
def test_every_wrapper_passes_both_checkers(make_task, name):
    task = make_task(region_size=36, width=130, height=90, color=True)
    check_everything(WRAPPERS[name](gym.make("DragonflyTrack-v0", task=task)))


def test_chance_passes_both_checkers(random_task):
    check_everything(gym.make("DragonflyTrack-v0", task=random_task, slip=0.2, random_start=True))


def test_wrapped_ids_take_the_wrappers_options(make_task):
    env = gym.make("DragonflyTrackPixels-v0", task=make_task(), view=3, append="stage", preview=2)
    assert env.observation_space["region"].shape == (30, 30, 1)
    env = gym.make("DragonflyTrackOvercomplete-v0", task=make_task(), code=GaborCode(4))
    assert gym.make(env.spec).observation_space.shape == (400,)
    env = gym.make("DragonflyTrackOvercomplete-v0", task=make_task(), code=None)
    assert env.observation_space.shape == (225,)


@pytest.mark.parametrize("context", ["fork", "spawn"])
@pytest.mark.slow
def test_async_workers_agree_with_this_process(make_task, context):
    make = partial(gym.make_vec, "dragonfly_env:DragonflyTrackSparse-v0", 2, task=make_task())
    here, there = make("sync"), make("async", {"context": context})
    runs = [
        [envs.reset(seed=0), *(envs.step([i % 5, 1]) for i in range(7))] for envs in (here, there)
    ]
    there.close()
    assert data_equivalence(*runs)


@pytest.mark.slow
def test_sb3s_subprocess_env_agrees_with_its_plain_one(make_task):
    runs = []
    for kind in (DummyVecEnv, SubprocVecEnv):
        envs = make_vec_env(
            "dragonfly_env:DragonflyTrackPixels-v0",
            2,
            0,
            vec_env_cls=kind,
            env_kwargs={"task": make_task()},
        )
        runs.append([envs.reset(), *(envs.step(np.array([i % 5, 1]))[0] for i in range(7))])
        envs.close()
    assert data_equivalence(*runs, exact=True)


def test_gymnasiums_observation_wrappers_work_on_top(make_task):
    env = gym.make("DragonflyTrackPixels-v0", task=make_task())
    stacked = gym.wrappers.FrameStackObservation(env, 2)
    first, _ = stacked.reset()
    second = stacked.step(1)[0]
    assert np.array_equal(second[0], first[1])
    assert not np.array_equal(second[0], second[1])
