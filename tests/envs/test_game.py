"""The game's rules, against plain recursion that knows nothing of the models."""

import itertools
import pickle
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from agents import (
    ConstantVelocity,
    ExactDP,
    FittedQ,
    Greedy,
    Lookahead,
    NeuroDP,
    RandomAgent,
    Rollout,
    evaluate,
)
from dragonfly_env import InputError, Task, export_mdp, labeled_states, load_suite, q_values
from dragonfly_env.models import TrackingModel
from dragonfly_env.wrappers import NoiseObservation, RegretInfo

GAME = "DragonflyTrackGame-v0"
MOVES = (-10, 0), (10, 0), (0, -10), (0, 10), (0, 0)
RULES = [(1.5, 0.0, 1.0), (1.5, 0.3, 0.8), (2, 0.3, 1.0), (2, 0.0, 0.6)]


class Rules:
    """The game on a task with regions of 10, as the manual words it."""

    def __init__(self, task, lose_at, slip=0.0, discount=1.0):
        self.targets, self.limit = task.targets.tolist(), (10 * lose_at) ** 2
        self.points = set(map(tuple, task.lattice.positions.tolist()))
        self.slip, self.discount = slip, discount
        self.q = cache(self.q)

    def squared(self, stage, point):
        return sum((a - b) ** 2 for a, b in zip(point, self.targets[stage], strict=True))

    def is_lost(self, stage, point):
        return self.squared(stage, point) > self.limit

    def has_ended(self, stage, point):
        return self.is_lost(stage, point) or stage == len(self.targets) - 1

    def reward(self, stage, point):
        return 0 if self.is_lost(stage, point) else 1 - self.squared(stage, point) / self.limit

    def cost(self, stage, point):
        lump = self.limit * (len(self.targets) - stage)
        return lump if self.is_lost(stage, point) else self.squared(stage, point)

    def outcomes(self, point, action):
        moved = tuple(a + b for a, b in zip(point, MOVES[action], strict=True))
        return (1 - self.slip, moved if moved in self.points else point), (self.slip, point)

    def q(self, stage, point):
        if self.has_ended(stage, point):
            return [0] * 5
        return [
            sum(
                chance * (self.reward(stage + 1, to) + self.discount * max(self.q(stage + 1, to)))
                for chance, to in self.outcomes(point, action)
            )
            for action in range(5)
        ]

    def expected_cost(self, choose, stage, point):
        if self.has_ended(stage, point):
            return self.cost(stage, point)
        outcomes = self.outcomes(point, choose(stage, point))
        later = (chance * self.expected_cost(choose, stage + 1, to) for chance, to in outcomes)
        return self.cost(stage, point) + sum(later)


def point_of(info):
    return tuple(info["position"].tolist())


def policy_of(agent, env):
    scenario = env.unwrapped.scenario
    state_at = scenario.task.lattice.state_at
    return lambda stage, point: agent.act(None, scenario.describe(stage, state_at(point)))


@pytest.fixture
def hopeless():
    """The target jumps away at stage 2, and comes back."""
    targets = [[15, 15], [20, 15], [85, 15], [25, 15], [25, 15]]
    return Task(np.zeros((5, 30, 90), np.uint8), targets, region_size=10)


@pytest.mark.parametrize(("lose_at", "slip", "discount"), RULES)
def test_steps_and_q_values_follow_the_rules(make_task, lose_at, slip, discount):
    rng, endings = np.random.default_rng(0), set()
    for seed in range(6):
        task = make_task(seed)
        rules = Rules(task, lose_at, slip, discount)
        plain = gym.make("DragonflyTrack-v0", task=task, lose_at=lose_at, slip=slip)
        env = RegretInfo(plain, discount=discount, q_values=True)
        planner = ExactDP(env, discount=discount)
        for episode in range(8):
            _, info = env.reset(seed=episode)
            terminated = False
            while not terminated:
                before = rules.q(info["stage"], point_of(info))
                action = int(rng.integers(5)) if episode else info["optimal_action"]
                _, reward, terminated, truncated, info = env.step(action)
                place = info["stage"], point_of(info)
                assert reward == pytest.approx(rules.reward(*place))
                assert (terminated, truncated) == (rules.has_ended(*place), False)
                assert (info["lost"], info["cost"]) == (rules.is_lost(*place), rules.cost(*place))
                assert info["regret"] / rules.limit == pytest.approx(max(before) - before[action])
                for values in (
                    info["q_values"],
                    q_values(env, info, discount=discount),
                    planner.q_values(info),
                ):
                    assert values == pytest.approx(rules.q(*place))
            endings.add(info["lost"])
            with pytest.raises(gym.error.ResetNeeded):
                env.step(0)
    assert endings == {True, False}


def test_a_target_at_exactly_the_limit_is_not_lost():
    task = Task(np.zeros((3, 10, 90), np.uint8), [[5, 5], [25, 5], [26, 5]], region_size=10)
    env = gym.make("DragonflyTrack-v0", task=task, lose_at=2)
    env.reset()
    steps = [env.step(4) for _ in range(2)]
    assert [(step[1], step[2], step[4]["lost"]) for step in steps] == [(0, 0, 0), (0, 1, 1)]


@pytest.mark.parametrize(("lose_at", "slip", "discount"), RULES)
def test_labeled_states_are_those_that_play_can_reach(make_task, lose_at, slip, discount):
    task = make_task(2)
    rules, expected, points = Rules(task, lose_at, slip, discount), {}, {task.start}
    for stage in range(6):
        expected |= {(stage, point): rules.q(stage, point) for point in points}
        moved = (rules.outcomes(point, action)[0][1] for point in points for action in range(5))
        points = {point for point in moved if stage < 5 and not rules.is_lost(stage + 1, point)}
    env = gym.make("DragonflyTrack-v0", task=task, lose_at=lose_at, slip=slip)
    listed = {
        (batch.stage, tuple(task.lattice.positions[state].tolist())): values
        for batch in labeled_states(env, discount=discount, batch_size=3)
        for state, values in zip(batch.states, batch.q_values, strict=True)
    }
    assert listed.keys() == expected.keys()
    assert all(listed[place] == pytest.approx(expected[place]) for place in listed)


def test_an_exported_game_can_be_solved_from_its_arrays(make_task, tmp_path):
    task = make_task(2)
    env = gym.make("DragonflyTrack-v0", task=task, lose_at=1.5, slip=0.3)
    export_mdp(env, tmp_path / "game.npz", discount=0.8)
    with np.load(tmp_path / "game.npz") as file:
        mdp = dict(file)
    returns = costs = np.zeros(len(mdp["successors"]))
    for stage in range(5, -1, -1):
        rewards = np.maximum(0, 1 - mdp["costs"][stage] / mdp["cost_limit"])
        q, later = ((mdp["probabilities"] * v[mdp["successors"]]).sum(-1) for v in (returns, costs))
        returns = rewards + 0.8 * ~mdp["lost"][stage] * q.max(axis=1)
        costs = mdp["costs"][stage] + 0.8 * ~mdp["lost"][stage] * later.min(axis=1)
    assert q[mdp["start"]] == pytest.approx(Rules(task, 1.5, 0.3, 0.8).q(0, task.start))
    assert costs == pytest.approx(mdp["cost_to_go"][0])
    assert mdp["version"] == 2


@pytest.mark.parametrize("slip", [0, 0.3])
@pytest.mark.parametrize("seed", range(4))
def test_planners_are_scored_by_the_rules(make_task, seed, slip):
    task = make_task(seed)
    env = gym.make("DragonflyTrack-v0", task=task, lose_at=1.5, slip=slip)
    rules, exact = Rules(task, 1.5, slip), NoiseObservation(env, size=60)
    optimum = rules.cost(0, task.start) + rules.limit * (5 - max(rules.q(0, task.start)))
    for agent in Greedy(env), Lookahead(env, depth=2), ConstantVelocity(env), Rollout(env):
        result = evaluate(agent, env)
        expected = rules.expected_cost(policy_of(agent, env), 0, task.start)
        assert result.expected_cost == pytest.approx(expected)
        assert result.expected_optimal_cost == pytest.approx(optimum)
    for agent in (
        Lookahead(env, depth=5),
        NeuroDP(exact, solver="direct").learn(),
        NeuroDP(exact, solver="direct", baseline=False, samples="all").learn(),
    ):
        assert evaluate(agent, exact).expected_cost == pytest.approx(optimum)


@pytest.mark.parametrize("slip", [0, 0.3])
def test_rollout_knows_that_its_base_loses(make_task, slip):
    task = make_task(1)
    env = gym.make("DragonflyTrack-v0", task=task, lose_at=1.5, slip=slip)
    rules, greedy = Rules(task, 1.5, slip), policy_of(Greedy(env), env)
    expected = [
        sum(p * rules.expected_cost(greedy, 1, to) for p, to in rules.outcomes(task.start, action))
        for action in range(5)
    ]

    class Unrepeatable:
        act = Greedy(env).act

    scenario = env.unwrapped.scenario
    for base, error in ((None, 1e-9), (Unrepeatable(), 0.1 if slip else 1e-9)):
        costs = Rollout(env, base=base).action_costs(scenario, 0, np.array([scenario.model.start]))
        assert costs[0] == pytest.approx(expected, rel=error)
    assert max(expected) > rules.limit


@pytest.mark.parametrize("discount", [1, 0.5])
def test_a_lost_episode_pays_for_every_stage_left(make_task, discount):
    task = make_task(3)
    env = gym.make("DragonflyTrack-v0", task=task, lose_at=1.5)
    rules, endings = Rules(task, 1.5), set()
    for seed in range(8):
        result = evaluate(RandomAgent(env, seed=seed), env, discount=discount)
        path = list(enumerate(result.positions.tolist()))
        costs = [min(rules.squared(*place), rules.limit) for place in path]
        costs += [rules.limit] * (6 - len(path))
        assert result.cost == pytest.approx(discount ** np.arange(6) @ costs)
        assert result.lost == rules.is_lost(*path[-1])
        assert result.regret_by_stage.sum() == pytest.approx(result.regret)
        endings.add(len(path))
    assert min(endings) < 6


def test_where_even_the_optimum_loses_it_pays_the_least_that_it_can(hopeless):
    env = gym.make("DragonflyTrack-v0", task=hopeless, lose_at=2, random_start=True)
    result = evaluate(ExactDP(env), env, options={"random_start": False})
    assert (result.lost, result.cost, result.regret) == (True, 25 + 3 * 400, 0)
    assert {batch.stage for batch in labeled_states(env)} == {0, 1}
    assert {env.reset(seed=seed)[1]["stage"] for seed in range(20)} == {0, 1}
    features = NoiseObservation(env, size=20)
    for agent in NeuroDP(features, solver="direct").learn(), FittedQ(features).learn():
        assert evaluate(agent, features, options={"random_start": False}).lost


def test_fitted_q_is_exact_on_a_game_that_it_can_hold(make_task):
    task = make_task(1, width=32, height=32)
    env = NoiseObservation(gym.make("DragonflyTrack-v0", task=task, lose_at=1.2), size=200)
    agent = FittedQ(env, ridge=1e-7, discount=0.8).learn()
    expected = Rules(task, 1.2, discount=0.8).q(0, task.start)
    assert agent.q_values(env.reset()[0]) == pytest.approx(expected, abs=0.01)
    assert min(expected) == 0 < max(expected)


def test_no_episode_starts_lost(make_task, hopeless):
    env = gym.make("DragonflyTrack-v0", task=make_task(), lose_at=1.5, random_start=True)
    starts = [env.reset(seed=seed)[1] for seed in range(60)]
    assert not any(info["lost"] for info in starts)
    assert {info["stage"] for info in starts} == set(range(5))

    env = gym.make("DragonflyTrack-v0", task=hopeless, lose_at=2)
    for options in {"stage": 2}, {"position": (85, 15)}, {"stage": 3, "random_start": True}:
        with pytest.raises(InputError, match="already be lost"):
            env.reset(options=options)
    outside = hopeless.with_targets([[-30, 15]] * 5)
    with pytest.raises(InputError, match="task 1 would start lost"):
        gym.make("DragonflyTrack-v0", task=[hopeless, outside], lose_at=2)


def test_what_cannot_be_exact_is_refused(make_task, random_task):
    with pytest.raises(InputError, match="known target"):
        gym.make("DragonflyTrack-v0", task=[make_task(), random_task], lose_at=3)
    for lose_at in 0, -1, np.inf, "3", True:
        with pytest.raises(InputError, match="lose_at"):
            gym.make("DragonflyTrack-v0", lose_at=lose_at)


class Sideways(TrackingModel):
    """Only the distance along x counts."""

    def distance(self, dx, dy):
        return dx * dx


def test_an_env_takes_a_model_and_keeps_it_in_a_pickle(make_task):
    task = make_task(1)
    made = gym.make("DragonflyTrack-v0", task=task, model=Sideways, lose_at=1.5)
    env = pickle.loads(pickle.dumps(made))

    def cost(actions):
        env.reset()
        total = (task.start[0] - task.targets[0, 0]) ** 2
        for action in actions:
            *_, terminated, _, info = env.step(action)
            dx = info["position"][0] - info["target"][0]
            total += dx**2 if abs(dx) <= 15 else 225 * (6 - info["stage"])
            if terminated:
                break
        return total

    best = min(map(cost, itertools.product((0, 1, 4), repeat=5)))
    assert evaluate(ExactDP(env), env).cost == best
    with pytest.raises(InputError, match="TrackingModel"):
        gym.make("DragonflyTrack-v0", model=lambda *arguments, **rules: None)


@pytest.mark.parametrize(("size", "tick"), [(64, 2), (96, 3), (16, 1)])
def test_the_clock_shows_the_steps_left_and_changes_nothing_else(make_task, size, tick):
    options = {"task": make_task(stages=40), "size": size, "past": 1, "color": size == 96}
    plain = gym.make("DragonflyTrackScene-v0", **options)
    timed = gym.make("DragonflyTrackScene-v0", clock=True, **options)
    for stage in 0, 9, 30, 38:
        scene, expected = (env.reset(options={"stage": stage})[0] for env in (timed, plain))
        expected[:, :2] = 255 * (np.arange(size) < tick * (39 - stage))
        assert np.array_equal(scene, expected)
    assert not timed.step(4)[0][:, :2].any()
    assert timed.source.fingerprint != plain.source.fingerprint


def test_the_game_is_the_scene_with_a_clock_and_a_loss_at_three():
    env = gym.make(GAME, split="blank-validation")
    task = Task.builtin(1003, scenery=103, clutter=0)
    by_hand = gym.make("DragonflyTrackScene-v0", task=task, clock=True, lose_at=3)
    assert np.array_equal(env.reset(options={"task_index": 3})[0], by_hand.reset()[0])
    for _ in range(3):
        ours, theirs = env.step(0), by_hand.step(0)
        assert np.array_equal(ours[0], theirs[0])
        assert ours[1:4] == theirs[1:4]
    again = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert again.unwrapped.scenarios[3].key == task.key


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_the_game_passes_gymnasiums_checker(make_task):
    check_env(gym.make(GAME, task=make_task()), skip_render_check=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "train"}, "It has blank-train"),
        ({"split": "real-test"}, "data="),
        ({"split": "plain-train", "task": 3}, "take the place"),
        ({"clutter": 0.5}, r"task=range\(1000\), clutter=0.5"),
    ],
)
def test_the_game_names_a_wrong_choice_of_tasks(options, message):
    with pytest.raises(InputError, match=message):
        gym.make(GAME, **options)


@pytest.mark.parametrize("split", ["blank-test", pytest.param("real-test", marks=pytest.mark.slow)])
def test_the_optimal_cost_is_the_papers_on_every_test_task(split, request):
    suite = load_suite("visual-v2", request.getfixturevalue("data") if "real" in split else None)
    tasks = suite[split]
    game, paper = (gym.make("DragonflyTrack-v0", task=tasks, lose_at=at) for at in (3, None))
    for ours, theirs in zip(game.unwrapped.scenarios, paper.unwrapped.scenarios, strict=True):
        start = ours.model.start
        assert ours.model.solve()[0, start] == theirs.model.solve()[0, start]
    assert len(tasks) == (61 if "real" in split else 100)
