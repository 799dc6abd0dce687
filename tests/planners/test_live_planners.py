import itertools
from functools import cache

import gymnasium as gym
import numpy as np
import pytest

from agents import (
    AimAhead,
    ConstantVelocity,
    ExactDP,
    Greedy,
    Lookahead,
    NeuroDP,
    Planner,
    RandomAgent,
    Rollout,
    diagnose,
    evaluate,
    play,
    policy_values,
)
from agents.bench import Benchmark, score_policy, suite_sweep
from dragonfly_env import Action, InputError, Task, load_suite, q_values
from dragonfly_env.models.chain import Motion
from dragonfly_env.wrappers import RegretInfo
from tests.envs.test_live import MOVES, states_only, twins

pytestmark = pytest.mark.slow
PLANNERS = [
    ExactDP,
    Greedy,
    Rollout,
    AimAhead,
    ConstantVelocity,
    lambda env: Lookahead(env, depth=3),
]


@pytest.mark.parametrize("make", PLANNERS)
def test_no_planner_can_tell_two_flights_apart_before_they_part(make):
    env = states_only(list(twins(8)))
    planner, states = make(env), np.arange(55)
    for stage in range(8):
        first, second = (planner.action_costs(s, stage, states) for s in env.unwrapped.scenarios)
        assert np.array_equal(first, second)


def moved(position, action):
    x, y = position[0] + MOVES[action][0], position[1] + MOVES[action][1]
    return (x, y) if abs(x - 640) <= 550 and abs(y - 360) <= 220 else position


@cache
def greedy_then(motion, position, action, steps):
    """The expected cost of an action and then of greedy play, by following every branch."""
    total, position = 0.0, moved(position, action)
    for following, chance in motion.successors().items():
        cost = sum((a - b) ** 2 for a, b in zip(position, following.position, strict=True))
        if steps > 1:
            best = min(
                (4, 0, 1, 2, 3), key=lambda a: round(greedy_then(following, position, a, 1), 6)
            )
            cost += greedy_then(following, position, best, steps - 1)
        total += chance * cost
    return total


def test_greedy_and_rollout_expect_what_following_every_branch_gives():
    env = states_only(range(6), lose_at=None)
    for scenario in env.unwrapped.scenarios:
        motion = Motion()
        for target in scenario.task.targets[1:25].tolist():
            [motion] = [each for each in motion.successors() if list(each.position) == target]
        state = scenario.model.cost(24, np.arange(55)).argmin(keepdims=True)
        position = tuple(scenario.centers[state[0]].tolist())
        for planner, steps in (Greedy(env), 1), (Rollout(env), 5):
            expected = [greedy_then(motion, position, action, steps) for action in range(5)]
            np.testing.assert_allclose(planner.action_costs(scenario, 24, state)[0], expected)
        deep, exact = (
            p.action_costs(scenario, 24, state) for p in (Lookahead(env, depth=9), ExactDP(env))
        )
        np.testing.assert_allclose(deep, exact)


def test_an_episode_is_scored_by_its_regret_and_not_by_its_luck():
    env = states_only(range(150))
    best, greedy = play(ExactDP(env), env), play(Greedy(env), env)
    assert (best.regret == 0).all()
    assert best.optimal_cost.nunique() == 1
    np.testing.assert_allclose(greedy.cost, best.greedy_cost)
    for planner, rows in (ExactDP(env), best), (Greedy(env), greedy):
        paid = np.array([evaluate(planner, env, task_index=i).cost for i in range(150)])
        assert paid.std() > 0.1 * paid.mean()
        assert abs((paid - rows.cost).mean()) < 3 * (paid - rows.cost).std() / np.sqrt(150)
    scored = RegretInfo(env)
    _, info = scored.reset(options={"task_index": 5})
    for action in greedy.actions[5]:
        info = scored.step(action)[4]
    assert info["episode_regret"] == pytest.approx(greedy.regret[5])


def test_a_policys_values_are_those_of_the_flight_and_the_optimum_is_an_expectation():
    env = states_only(3)
    _, info = env.reset()
    expected, total, is_over = q_values(env, info).max(), 0.0, False
    while not is_over:
        _, reward, is_over, _, _ = env.step(Action.STAY)
        total += reward
    assert policy_values(env, lambda seen: np.full(len(seen), 4)).value == pytest.approx(total)
    found = diagnose(env, lambda seen: np.tile(np.arange(5.0), (len(seen), 1)), discount=1.0)
    assert (found.policy_value, found.optimal_value) == pytest.approx((total, expected))


def test_a_planner_that_would_need_the_future_is_refused():
    env = states_only(0)
    with pytest.raises(InputError, match="future"):
        NeuroDP(env)
    for options in (
        {"base": RandomAgent(env)},
        {"foresight": 2},
        {"base": Greedy(states_only(0, slip=0.5))},
    ):
        with pytest.raises(InputError, match="plans on the chain"):
            evaluate(Rollout(env, **options), env)


@pytest.mark.parametrize(
    ("targets", "preview", "action"),
    [
        ([50, 50, 50, 50, 50, 50], 4, Action.STAY),
        ([50, 50, 53, 80, 80, 80], 4, Action.RIGHT),  # The weighted mean is 60.9.
        ([50, 50, 53, 80, 80, 80], 1, Action.STAY),
        ([50, 47, 0, 0, 0, 0], 0, Action.LEFT),  # 2.5 short steps on is 39.5.
        ([50, 39, 0, 0, 0, 0], 0, Action.STAY),  # From 30, 0.75 long steps on is 30.75.
    ],
)
def test_aim_ahead_heads_for_the_point_that_it_states(targets, preview, action):
    points = [(x, 10) for x in targets]
    task = Task(np.zeros((6, 20, 110), np.uint8), points, region_size=20)
    env = gym.make("DragonflyTrack-v0", task=task, preview=preview)
    start = {"stage": 1, "position": (30 if targets[1] == 39 else 50, 10)}
    assert AimAhead(env).act(*env.reset(options=start)) == action


@pytest.mark.slow
def test_no_nearby_extrapolation_beats_aim_ahead_on_the_validation_flights():
    class Extrapolation(Planner):
        def action_costs(self, scenario, stage, states):
            before, now = scenario.task.targets[[max(stage - 1, 0), stage]]
            aim = now + (now - before) * self.leads[int(abs(now - before).max() > 55)]
            ends = scenario.model.positions[scenario.model.successors[states, :, 0]]
            return ((ends - aim) ** 2).sum(axis=-1)

    def score(agent):
        played = play(agent, env)
        return (played["optimal_cost"] / played["cost"]).mean()

    tasks = load_suite("live-v1")["blank-validation"]
    env = gym.make("DragonflyTrack-v0", task=tasks, live=True, preview=0, lose_at=3)
    rule, scores = Extrapolation(env), []
    for rule.leads in itertools.product([2, 2.5, 3], [0.5, 0.75, 1]):
        scores.append(score(rule))
    assert score(AimAhead(env)) == pytest.approx(max(scores))


def test_the_benchmark_scores_the_live_suite_and_shows_each_code_its_past_frames():
    seen = {"agents": ["ppo"], "representations": ["scene", "scene-sparse"]}
    runs = suite_sweep(load_suite("live-v1"), splits=["blank-validation"], quick=True, **seen)
    shapes = [run.make_env(run.test).observation_space.shape for run in runs if run.agent == "ppo"]
    assert shapes == [(4, 64, 64), (8, 8, 4 * 64 + 1)]
    assert not any("next" in run.given or "knows the test" in run.given for run in runs)

    table = Benchmark([run for run in runs if run.agent != "ppo"]).run().table.set_index("agent")
    assert (table.score["exact-dp"] == 1).all()
    np.testing.assert_allclose(
        table.score, table.optimal_cost / (table.optimal_cost + table.regret)
    )
    standing = score_policy(
        lambda scene: 4, load_suite("live-v1"), splits=["blank-validation"], quick=True
    )
    assert float(standing.scores["blank-validation"]) == pytest.approx(table.score["stay"].mean())
