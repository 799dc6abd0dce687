import itertools
import warnings
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from agents import ExactDP, Greedy, Lookahead, NeuroDP, Rollout, evaluate
from dragonfly_env import ConvergenceWarning, InputError
from dragonfly_env.wrappers import CenteredObservation

seeds = st.integers(0, 10**6)
few = settings(max_examples=30)


def brute_force(task, stage, position):
    """The least cost over every sequence of moves, from the rules alone."""
    _, height, width = task.frames.shape
    size, best = task.region_size, np.inf
    moves = [(-size, 0), (size, 0), (0, -size), (0, size), (0, 0)]
    targets = task.targets[stage:].tolist()
    for plan in itertools.product(moves, repeat=len(targets) - 1):
        (x, y), cost = position, 0
        for (dx, dy), (target_x, target_y) in zip([(0, 0), *plan], targets, strict=True):
            left, top = x + dx - size // 2, y + dy - size // 2
            if 0 <= left <= width - size and 0 <= top <= height - size:
                x, y = x + dx, y + dy
            cost += (x - target_x) ** 2 + (y - target_y) ** 2
        best = min(best, cost)
    return best


def pixel_reader(observation, info):
    return int(np.abs(observation).sum() * 1000) % 5


@few
@given(seeds, st.integers(7, 20), st.booleans())
def test_exact_dp_equals_brute_force(make_task, seed, region_size, random_start):
    task = make_task(seed, region_size=region_size)
    env = gym.make("DragonflyTrack-v0", task=task, random_start=random_start)
    agent = ExactDP(env).learn()
    result, (_, info) = evaluate(agent, env, seed), env.reset(seed=seed)
    best = brute_force(task, info["stage"], info["position"].tolist())
    assert result.cost == result.optimal_cost == agent.cost_to_go(info) == best


@few
@given(seeds)
@pytest.mark.slow
def test_no_agent_beats_the_optimum_and_rollout_never_loses_to_its_base(make_env, seed):
    env = CenteredObservation(make_env(seed, stages=9))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        poor_fit = NeuroDP(env, samples=3, solver="direct").learn()
    for base in (Greedy(env), Lookahead(env, depth=2), poor_fit, SimpleNamespace(act=pixel_reader)):
        plain, improved = evaluate(base, env), evaluate(Rollout(env, base=base), env)
        assert plain.cost >= improved.cost >= improved.optimal_cost


@few
@given(seeds)
@pytest.mark.slow
def test_lookahead_runs_from_greedy_to_optimal(make_env, seed):
    env = make_env(seed, stages=8)
    for depth, twin in ((1, Greedy(env)), (7, ExactDP(env)), (99, ExactDP(env))):
        actions = evaluate(Lookahead(env, depth=depth), env).actions
        assert actions.tolist() == evaluate(twin, env).actions.tolist()


@few
@given(seeds, st.integers(1, 3))
def test_limited_planners_ignore_targets_beyond_their_sight(make_task, seed, depth):
    task = make_task(seed, stages=8)
    other = task.with_targets(np.vstack([task.targets[: depth + 1], [(0, 0)] * (7 - depth)]))
    env = gym.make("DragonflyTrack-v0", task=[task, other])
    start = np.array([env.unwrapped.model.start])
    for agent in (Lookahead(env, depth=depth), Rollout(env, foresight=depth)):
        costs = [agent.action_costs(scenario, 0, start) for scenario in env.unwrapped.scenarios]
        assert np.array_equal(*costs)


@few
@given(seeds, st.sampled_from([1, 0.9, 0.5, 0]), st.integers(0, 4))
def test_q_values_are_returns_summed_from_real_episodes(make_env, seed, discount, action):
    env = CenteredObservation(make_env(seed, random_start=True))
    agent = ExactDP(env, discount=discount)
    _, first = env.reset(seed=seed)
    rewards, taken, terminated = [], action, False
    while not terminated:
        observation, reward, terminated, _, info = env.step(taken)
        rewards.append(reward)
        taken = agent.act(observation, info)
    expected = sum(discount**step * reward for step, reward in enumerate(rewards))
    assert agent.q_values(first)[action] == pytest.approx(expected)
    assert not agent.q_values(info).any()
    approximate = NeuroDP(env, discount=discount).learn()
    np.testing.assert_allclose(approximate.q_values(first), agent.q_values(first), atol=1e-4)
    assert approximate.cost_to_go(first) == pytest.approx(agent.cost_to_go(first), abs=1e-2)


@few
@given(seeds)
def test_a_planner_says_so_when_it_has_not_learned_the_task(make_env, seed):
    env, stranger = CenteredObservation(make_env(seed, seed + 1)), make_env(seed + 2)
    agent = NeuroDP(env).learn([0])
    for planner in (agent, ExactDP(env).learn(), Greedy(env), Rollout(env)):
        with pytest.raises(InputError, match="hasn't learned this task"):
            planner.act(*stranger.reset())
    for planner in (agent, Rollout(env, base=agent)):
        with pytest.raises(InputError, match=r"hasn't learned task \d.*learn\(\)"):
            planner.act(*env.reset(options={"task_index": 1}))


def test_a_planner_knows_a_task_by_its_key_and_not_its_place(make_env):
    agent = NeuroDP(CenteredObservation(make_env(0, 1, 2))).learn()
    assert evaluate(agent, make_env(2)).regret == 0


def test_sb3s_evaluate_policy_takes_the_planners(make_env):
    env = make_env(4, stages=9)
    for agent in (Greedy(env), ExactDP(env), Rollout(env), Lookahead(env, depth=2)):
        mean_return, _ = evaluate_policy(agent, Monitor(env), n_eval_episodes=2)
        assert env.reset()[1]["cost"] - 100 * mean_return == pytest.approx(
            evaluate(agent, env).cost
        )
    assert agent.predict(env.reset()[0])[0].shape == ()


def test_predict_refuses_what_it_cannot_place(make_env):
    observation, _ = make_env(0).reset()
    with pytest.raises(InputError, match="one task"):
        Greedy(make_env(0, 1)).predict(observation)
    with pytest.raises(InputError, match="no state of this task"):
        Greedy(make_env(1)).predict(observation)
    with pytest.raises(InputError, match="state observation"):
        Greedy(make_env(0)).predict(np.zeros(100))
