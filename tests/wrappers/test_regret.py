from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO
from stable_baselines3.common.logger import configure

from agents import ExactDP, evaluate
from agents.sb3 import RegretCallback
from dragonfly_env import InputError
from dragonfly_env.vector import VectorTrackEnv
from dragonfly_env.wrappers import RegretInfo, VectorRegretInfo


@given(st.integers(0, 999), st.lists(st.integers(0, 4), min_size=5, max_size=5), st.booleans())
def test_step_regrets_add_up_to_the_episodes(make_env, seed, actions, random_start):
    env = RegretInfo(make_env(seed, random_start=random_start))
    result = evaluate(SimpleNamespace(act=lambda _, info: actions[info["stage"]]), env, seed)
    env.reset(seed=seed)
    infos = [env.step(action)[4] for action in result.actions]
    assert sum(info["regret"] for info in infos) == infos[-1]["episode_regret"] == result.regret


def test_the_optimal_action_is_optimal(make_env):
    env = RegretInfo(make_env(*range(10)))
    follower = SimpleNamespace(act=lambda _, info: info["optimal_action"])
    results = [evaluate(follower, env, task_index=index) for index in range(10)]
    assert all(result.regret == 0 for result in results)
    assert any(result.ratio_to_greedy < 1 for result in results)


def test_the_callback_logs_the_episodes_mean_regret(make_env, tmp_path):
    env = RegretInfo(make_env())
    model = PPO("MlpPolicy", env, n_steps=50, batch_size=50, n_epochs=1, seed=0)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(50, RegretCallback())

    returns = np.array([episode["r"] for episode in model.ep_info_buffer])
    optimum = evaluate(SimpleNamespace(act=lambda *_: 4), env).optimal_cost
    regrets = env.reset()[1]["cost"] - 100 * returns - optimum
    model.logger.close()
    log = np.genfromtxt(tmp_path / "progress.csv", delimiter=",", names=True)
    assert log["rolloutep_regret_mean"] == pytest.approx(regrets.mean())
    with pytest.raises(InputError, match="RegretInfo"):
        PPO("MlpPolicy", make_env()).learn(1, RegretCallback())


@pytest.mark.parametrize("discount", [1, 0.8])
def test_it_scores_the_action_that_was_really_taken_under_any_discount(make_env, discount):
    env = RegretInfo(gym.wrappers.StickyAction(make_env(4, stages=12), 0.5), discount=discount)
    result = evaluate(ExactDP(env, discount=discount), env, discount=discount)
    env.reset(seed=0)
    *_, info = [env.step(action)[4] for action in result.actions]
    assert info["episode_regret"] == pytest.approx(result.regret)
    assert result.regret > 0


def test_steps_and_resets_that_it_cant_see_are_refused(make_env):
    skipping = RegretInfo(gym.wrappers.MaxAndSkipObservation(make_env(), 2))
    restarting = RegretInfo(gym.wrappers.Autoreset(make_env(stages=2)))
    skipping.reset(), restarting.reset(), restarting.step(0)
    for env in (skipping, restarting):
        with pytest.raises(InputError, match="Put it beneath"):
            env.step(0)


def test_it_hands_on_the_action_masks(make_env):
    env, envs = RegretInfo(make_env()), VectorRegretInfo(VectorTrackEnv(make_env(), num_envs=2))
    for wrapped in (env, envs):
        _, info = wrapped.reset(seed=0)
        assert np.array_equal(wrapped.action_masks(), info["action_mask"])
