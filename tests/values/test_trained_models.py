"""A trained model is played and read as it was trained, or is refused."""

import copy
import io
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import CallbackList, EveryNTimesteps
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
)

from agents import diagnose, evaluate, play, policy_values
from agents.sb3 import DiagnosisCallback, RegretCallback, SB3Agent
from dragonfly_env import InputError
from dragonfly_env.wrappers import CenteredObservation, PixelObservation, SceneObservation

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]

BRIEF = {PPO: {"n_steps": 16, "batch_size": 16, "n_epochs": 1}, DQN: {"buffer_size": 99}}
DOORS = [evaluate, play, lambda m, env: policy_values(env, m), lambda m, env: diagnose(env, m)]


def train(kind, envs, steps=16, policy="MlpPolicy", **options):
    return kind(policy, envs, seed=0, **BRIEF[kind], **options).learn(steps)


def reloaded(model, env=None):
    model.save(saved := io.BytesIO())
    saved.seek(0)
    return type(model).load(saved, env)


def figures(model, env):
    return evaluate(model, env).cost, diagnose(env, model).bias


def assert_refused(model, env, words):
    for door in DOORS:
        with pytest.raises(InputError, match=words):
            door(model, env)


@pytest.mark.parametrize("kind", [PPO, DQN])
@pytest.mark.parametrize("show", [lambda env: env, CenteredObservation, PixelObservation])
def test_a_model_needs_the_statistics_of_its_observations(make_env, kind, show):
    env = show(make_env())
    envs = VecNormalize(DummyVecEnv([lambda: show(make_env())]))
    model = train(kind, envs)
    assert figures(reloaded(model, envs), env) == figures(model, env)
    assert_refused(reloaded(model), env, r"VecNormalize\.load")
    assert_refused(reloaded(model, VecNormalize(envs.venv)), env, "lacks its statistics")


@pytest.mark.parametrize("kind", [PPO, DQN])
@pytest.mark.parametrize("steps", range(16, 36, 4))
def test_a_model_that_had_no_statistics_needs_none(make_env, kind, steps):
    model = train(kind, make_env(), steps)
    assert figures(reloaded(model), make_env()) == figures(model, make_env())


def test_a_trace_that_leaves_it_open_is_settled_by_the_env(make_env):
    env = CenteredObservation(make_env())  # A step may change each of its numbers.
    for steps in range(16, 36, 4):
        model = train(DQN, CenteredObservation(make_env()), steps)
        assert figures(reloaded(model, env), env) == figures(model, env)


@pytest.mark.parametrize("kind", [PPO, DQN])
def test_values_need_the_scale_of_rewards_and_actions_do_not(make_env, kind):
    env = SceneObservation(make_env(), size=8)
    envs = VecNormalize(DummyVecEnv([lambda: SceneObservation(make_env(), size=8)]), norm_obs=False)
    model, testing = train(kind, envs), copy.deepcopy(envs)
    testing.set_venv(envs.venv)
    testing.training = testing.norm_reward = False
    for loaded in reloaded(model), reloaded(model, testing):
        assert evaluate(loaded, env).cost == evaluate(model, env).cost
        explored = (policy_values(env, each, deterministic=False) for each in (loaded, model))
        assert len({each.value for each in explored}) == 1
        with pytest.raises(InputError, match="VecNormalize"):
            diagnose(env, loaded)


@pytest.mark.parametrize("append", [None, "stage"])
def test_a_model_is_played_through_its_own_stack_of_frames(make_env, append):
    def make():
        return PixelObservation(make_env(stages=12), flatten=True, append=append)

    envs = VecFrameStack(VecNormalize(DummyVecEnv([make] * 2)), 3)
    model = train(PPO, envs, policy="MultiInputPolicy" if append else "MlpPolicy")
    envs.venv.training, seen, actions = False, envs.reset(), []
    for _ in range(11):
        actions.append(model.predict(seen, deterministic=True)[0])
        seen = envs.step(actions[-1])[0]
    assert len(np.unique(actions)) > 1
    assert play(model, make(), [0, 0]).actions.tolist() == [[both[0] for both in actions]] * 2
    with pytest.raises(InputError, match="stacks frames"):
        policy_values(make(), model)


@pytest.mark.parametrize("vectorize", [DummyVecEnv, SubprocVecEnv])
def test_a_model_is_held_to_its_frames_and_its_rewards(make_task, vectorize):
    make = partial(gym.make, "dragonfly_env:DragonflyTrackScene-v0", task=make_task(), size=8)
    past = partial(make, past=5, preview=0)
    envs = vectorize([lambda: gym.wrappers.ClipReward(past(), -1, 0)])
    model = PPO("MlpPolicy", envs)
    try:
        assert_refused(model, make(), "made for the observation .*past=5")
        assert evaluate(model, past()).regret >= 0
        with pytest.raises(InputError, match=r"trained under (ClipReward|RewardWrapper)"):
            diagnose(past(), model)
    finally:
        envs.close()


def test_so_is_an_sb3_agent(make_env):
    agent = SB3Agent(SceneObservation(make_env(preview=0), past=2, size=36), device="cpu")
    assert_refused(agent, SceneObservation(make_env(preview=2), size=36), "past=2")


def test_other_actions_broken_weights_and_unknown_wrappers_are_refused(make_env):
    class Halved(VecEnvWrapper):
        def reset(self):
            return self.venv.reset() / 2

        def step_wait(self):
            seen, *rest = self.venv.step_wait()
            return seen / 2, *rest

    three = make_env(controls=[(0, 0), (1, 0), (-1, 0)])
    assert_refused(PPO("MlpPolicy", make_env()), three, r"has the actions Discrete\(5\)")
    assert_refused(PPO("MlpPolicy", Halved(DummyVecEnv([make_env]))), make_env(), "under Halved")
    model = DQN("MlpPolicy", make_env(), buffer_size=1)
    next(model.q_net.parameters()).data[0, 0] = torch.nan
    assert_refused(model, make_env(), "aren't finite")


@pytest.mark.parametrize("nest", [lambda own: own, lambda own: CallbackList([own])])
def test_a_nested_callback_measures_whenever_it_is_called(make_env, nest):
    callback = DiagnosisCallback(make_env())
    train(PPO, make_env(), 0).learn(32, EveryNTimesteps(10, nest(callback)))
    assert [row["steps"] for row in callback.history] == [0, 10, 20, 30]
    with pytest.raises(InputError, match="must see every step"):
        train(PPO, make_env(), 0).learn(16, EveryNTimesteps(10, nest(RegretCallback())))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_an_sbx_model_is_read_as_it_acts(make_env, name):
    env, kind = make_env(), getattr(pytest.importorskip("sbx"), name)
    model = kind("MlpPolicy", make_env(), seed=0, **BRIEF[DQN if name == "DQN" else PPO]).learn(16)
    policy, found = model.policy, diagnose(env, model)
    if name == "DQN":
        by_hand = diagnose(env, partial(policy.qf.apply, policy.qf_state.params), discount=0.99)
        assert found.as_dict() == pytest.approx(by_hand.as_dict())
        assert found.policy_value == policy_values(env, model, discount=0.99).value
    else:

        def chances(seen):
            actor = policy.actor.apply(policy.actor_state.params, seen)
            return np.exp([actor.log_prob(action) for action in range(5)]).T

        assert found.policy_value == pytest.approx(policy_values(env, chances, discount=0.99).value)
