from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from sb3_contrib import MaskablePPO, RecurrentPPO
from scipy.special import softmax
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from agents import ExactDP, Greedy, NeuroDP, RandomAgent, play, policy_values
from dragonfly_env import InputError, labeled_states
from dragonfly_env.wrappers import PixelObservation


def soft_policy(env):
    """A policy that gives every action a chance, and depends on all of the observation."""
    shape = env.observation_space.shape[0], env.action_space.n
    weights = np.random.default_rng(0).normal(size=shape)
    return lambda observations: softmax(observations @ weights, axis=1)


def stay(observations):
    return np.full(len(observations), 4)


def walk_every_path(env, policy, slip, discount):
    """Q-values and visits from the steps of an env with no slip, in which a slip is `STAY`."""
    q, visits = {}, Counter()

    def walk(here, observation, chance):
        probabilities, outcomes = policy(observation[np.newaxis])[0], []
        for move, likelihood in enumerate((1 - slip) * probabilities + slip * np.eye(5)[4]):
            there = here.fork()
            seen, reward, ended, _, info = there.step(move)
            visits[info["stage"], info["state"]] += chance * likelihood
            later = 0 if ended else walk(there, seen, chance * likelihood)
            outcomes.append(reward + discount * later)
        q[here.stage, here.state] = (1 - slip) * np.array(outcomes) + slip * outcomes[4]
        return probabilities @ q[here.stage, here.state]

    observation, info = env.reset()
    visits[0, info["state"]] = 1
    return walk(env.unwrapped, observation, 1.0), q, visits


@pytest.mark.parametrize("lose_at", [None, 1.8, 0.7])
@pytest.mark.parametrize(("slip", "discount"), [(0, 1), (0.3, 0.8)])
def test_it_agrees_with_walking_every_path(make_env, lose_at, slip, discount):
    env, asked = make_env(stages=5, lose_at=lose_at, slip=slip), set()
    policy = soft_policy(env)

    def watched(observations):
        asked.update(map(env.unwrapped.scenario.locate, observations))
        return policy(observations)

    found = policy_values(env, watched, discount=discount)
    value, q, visits = walk_every_path(make_env(stages=5, lose_at=lose_at), policy, slip, discount)
    assert asked == set(q)
    assert found.value == pytest.approx(value)
    for place in np.ndindex(found.v.shape):
        assert found.occupancy[place] == pytest.approx(visits.get(place, 0))
        if place in q:
            np.testing.assert_allclose(found.q[place], q[place], atol=1e-12)
        elif place[0] == 4 or env.unwrapped.model.is_lost(*place):
            assert (found.v[place], *found.q[place]) == (0,) * 6
        else:
            assert np.isnan([found.v[place], *found.q[place]]).all()
    assert (found.occupancy[-1].sum() < 0.99) == (lose_at is not None)


@pytest.mark.parametrize("kind", ["game", "chance", "chase", "endless chase"])
def test_the_optimal_policy_has_the_answer_keys_values(kind, make_task, random_task):
    env = {
        "game": lambda: gym.make("DragonflyTrack-v0", task=[make_task(1), 3], lose_at=3, slip=0.1),
        "chance": lambda: gym.make("DragonflyTrack-v0", task=random_task),
        "chase": lambda: gym.make("DragonflyChase-v0", size=3, horizon=6),
        "endless chase": lambda: gym.make("DragonflyChase-v0", size=3, horizon=None),
    }[kind]()
    task = {"discount": 0.9, "task_index": len(env.unwrapped.scenarios) - 1}
    found = policy_values(env, ExactDP(env, discount=0.9), **task)
    for batch in labeled_states(env, **task):
        np.testing.assert_allclose(found.q[batch.stage, batch.states], batch.q_values, atol=1e-8)
        np.testing.assert_allclose(found.v[batch.stage, batch.states], batch.values, atol=1e-8)


def test_no_horizon_is_the_limit_of_a_long_one():
    endless, long = (gym.make("DragonflyChase-v0", size=3, horizon=h) for h in (None, 40))
    policy = soft_policy(endless)
    found, expected = (
        policy_values(env, lambda seen: policy(seen * (np.arange(seen.shape[1]) > 0)), discount=0.5)
        for env in (endless, long)
    )
    np.testing.assert_allclose(found.q[0], expected.q[0], atol=1e-8)
    shares = 0.5 ** np.arange(1, 41) @ expected.occupancy
    np.testing.assert_allclose(found.occupancy[0], shares, atol=1e-8)


def played_return(agent, env):
    (episode,) = play(agent, env).to_dict("records")
    return -(episode["cost"] - env.reset()[1]["cost"]) / env.unwrapped.model.cost_unit


def test_an_agent_is_asked_through_act(make_env):
    class Chaser:
        depends_on_state_only = True

        def act(self, observation, info):
            return int(info["target"][0] > info["position"][0])

    env = make_env()
    for agent in (Chaser(), Greedy(make_env(1, 0, slip=0.5))):
        assert policy_values(env, agent).value == pytest.approx(played_return(agent, env))


@pytest.mark.slow
def test_an_sb3_model_is_shown_the_observations_that_it_trained_on(make_env):
    env = PixelObservation(make_env(), flatten=True, append="stage")
    envs = VecNormalize(DummyVecEnv([lambda: env]))
    model = PPO("MultiInputPolicy", envs, n_steps=32, batch_size=32, seed=1).learn(32)

    def sampled(observations):
        inputs, _ = model.policy.obs_to_tensor(envs.normalize_obs(observations))
        return model.policy.get_distribution(inputs).distribution.probs

    likeliest = policy_values(env, model)
    assert likeliest.value == pytest.approx(played_return(model, env))
    np.testing.assert_allclose(likeliest.q, policy_values(env, lambda x: sampled(x).argmax(1)).q)
    found = policy_values(env, model, deterministic=False)
    np.testing.assert_allclose(found.q, policy_values(env, sampled).q, rtol=1e-5)


@pytest.mark.slow
def test_dqn_explores_and_maskable_ppo_avoids_blocked_actions(make_env):
    env = make_env()
    model = DQN("MlpPolicy", env, buffer_size=1)
    model.exploration_rate = 1.0
    uniform = policy_values(env, lambda seen: np.full((len(seen), 5), 0.2))
    assert policy_values(env, model, deterministic=False).value == pytest.approx(uniform.value)

    model = MaskablePPO("MlpPolicy", env)
    model.policy.action_net.bias.data[:2] = torch.tensor([60.0, 30.0])  # Left, or else right.
    for deterministic in (True, False):
        path = policy_values(env, model, deterministic=deterministic).occupancy.argmax(axis=1)
        assert set(np.diff(path)) == {-1, 1}
    assert policy_values(env, model).value == pytest.approx(played_return(model, env))


def test_a_model_behind_keywords_takes_its_likeliest_action(make_env):
    class Wrapped:
        def predict(self, observations, **keywords):
            return np.full(len(observations), int(keywords.get("deterministic", False))), None

    env = make_env()
    right = policy_values(env, lambda seen: np.ones(len(seen)))
    np.testing.assert_array_equal(policy_values(env, Wrapped()).occupancy, right.occupancy)


def test_dropout_is_turned_off_and_back_on(make_env):
    env = make_env()
    network = torch.nn.Sequential(torch.nn.Linear(7, 5), torch.nn.Dropout(), torch.nn.Softmax(1))
    found = policy_values(env, lambda seen: network(torch.as_tensor(seen)))
    assert network.training
    plain = policy_values(env, lambda seen: network[0](torch.as_tensor(seen)).softmax(1))
    assert found.value == plain.value


class Echo:
    """Answers each observation as it should have answered the one before."""

    last = 0

    def __call__(self, observations):
        *actions, self.last = self.last, *(observations[:, 3] > 0).astype(int)
        return actions


class Forgetful:
    def __call__(self, observations):
        return stay(observations)

    def start_episode(self):
        pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda env: Echo(), "no memory, and it gave two different answers"),
        (lambda env: lambda x: [env.action_space.sample() for _ in x], "return its probabilities"),
        (lambda env: Forgetful(), "no memory, and this agent doesn't declare"),
        (RandomAgent, "depends_on_state_only"),
        (NeuroDP, "hasn't learned task 0"),
        (lambda env: lambda x: np.full((len(x), 5), 0.21), "sum to 1"),
        (lambda env: lambda x: np.tile([2, -1, 0, 0, 0], (len(x), 1)), "at least 0"),
        (lambda env: lambda x: np.full((len(x), 5), np.nan), "finite numbers"),
        (lambda env: lambda x: stay(x) + 1, "from 0 to 4, not 5"),
        (lambda env: lambda x: stay(x) - 0.5, "from 0 to 4, not 3.5"),
        (lambda env: lambda x: 4, "must map a batch"),
        (lambda env: lambda x: (stay(x), x), "recurrent state"),
        (lambda env: "greedy", "policy must be a function"),
    ],
)
def test_a_policy_with_no_exact_values_is_refused(make_env, make, message):
    env = make_env()
    with pytest.raises(InputError, match=message):
        policy_values(env, make(env))


@pytest.mark.slow
@pytest.mark.parametrize("deterministic", [True, False])
def test_a_recurrent_model_is_refused(make_env, deterministic):
    env = make_env()
    with pytest.raises(InputError, match="recurrent"):
        policy_values(env, RecurrentPPO("MlpLstmPolicy", env), deterministic=deterministic)


def test_wrappers_are_refused_unless_they_change_nothing(make_env):
    env = make_env()
    for wrapped in (
        wrappers.ClipReward(env, -1, 0),
        wrappers.StickyAction(env, 0.2),
        wrappers.FrameStackObservation(env, 2),
    ):
        with pytest.raises(InputError, match=type(wrapped).__name__):
            policy_values(wrapped, stay)
    watched = wrappers.RecordEpisodeStatistics(env)
    assert policy_values(watched, stay).value == pytest.approx(played_return(lambda _: 4, env))


def test_a_task_too_large_for_its_tables_is_refused_at_once():
    with pytest.raises(InputError, match="exceed the limit"):
        policy_values(gym.make("DragonflyChase-v0", size=20, horizon=10**6), stay)


@pytest.mark.parametrize("stages", [2, 8])
def test_a_policy_that_only_rarely_samples_is_refused(make_env, stages):
    env = make_env(stages=stages)
    for rng in map(np.random.default_rng, range(20)):
        with pytest.raises(InputError, match="return its probabilities"):
            policy_values(env, lambda x, rng=rng: stay(x) - (rng.random(len(x)) < 0.02))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_probabilities_need_sum_to_one_only_within_their_own_rounding(make_env, dtype):
    env = make_env()
    exact = soft_policy(env)
    for convert in (lambda half: half, lambda half: half.float().numpy()):
        found = policy_values(env, lambda x, to=convert: to(torch.tensor(exact(x)).to(dtype)))
        assert found.value == pytest.approx(policy_values(env, exact).value, rel=0.01)
    with pytest.raises(InputError, match="sum to 1"):
        policy_values(env, lambda seen: 0.995 * exact(seen))
