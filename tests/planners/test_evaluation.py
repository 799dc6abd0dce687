import json
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from agents import ConstantVelocity, ExactDP, Greedy, RandomAgent, evaluate, play
from dragonfly_env import Action, InputError, Task
from dragonfly_env.wrappers import PixelObservation, RegretInfo, SceneObservation

STAY = SimpleNamespace(act=lambda observation, info: Action.STAY)


def straight(xs):
    task = Task(np.zeros((len(xs), 10, 50), np.uint8), [(x, 5) for x in xs], region_size=10)
    return gym.make("DragonflyTrack-v0", task=task)


def test_a_result_worked_by_hand():
    result = evaluate(STAY, straight([5, 9, 25, 35]))
    assert (result.cost, result.optimal_cost, result.greedy_cost) == (16 + 400 + 900, 36, 216)
    assert (result.regret, result.normalized_regret) == (1280, 1280 / 400)
    assert result.ratio_to_greedy == 1316 / 216
    assert (result.actions.tolist(), result.positions.tolist()) == ([4] * 3, [[5, 5]] * 4)
    assert result.expected_cost is None


def test_a_later_start_is_scored_against_the_optimum_from_there():
    result = evaluate(STAY, straight([5, 9, 25, 35]), options={"stage": 2, "position": (45, 5)})
    assert (result.cost, result.optimal_cost, result.normalized_regret) == (500, 400, 100 / 200)


def test_the_ratio_when_greedy_costs_nothing():
    assert evaluate(STAY, straight([5, 5])).ratio_to_greedy == 1
    assert evaluate(STAY, straight([5, 15])).ratio_to_greedy == np.inf


def test_the_references_meet_the_same_draws(random_task):
    env = gym.make("DragonflyTrack-v0", task=random_task, slip=0.3)
    optimal = [evaluate(ExactDP(env), env, seed) for seed in range(60)]
    greedy = [evaluate(Greedy(env), env, seed) for seed in range(60)]
    assert all(result.regret == 0 for result in optimal)
    assert [result.greedy_cost for result in optimal] == [result.cost for result in greedy]
    assert len({result.cost for result in optimal}) > 30


def test_luck_can_make_the_regret_negative():
    task = straight([5, 5]).unwrapped.task
    task = task.with_targets([[(5, 5)] * 2, [(5, 5), (15, 5)]], probabilities=[[1, 0], [0.3, 0.7]])
    env = gym.make("DragonflyTrack-v0", task=task)
    assert {evaluate(STAY, env, seed).regret for seed in range(20)} == {-100, 100}


def test_the_expected_cost_is_the_mean_of_real_episodes(random_task):
    env = gym.make("DragonflyTrack-v0", task=random_task, slip=0.3)
    reader = SimpleNamespace(
        act=lambda observation, info: int(observation[5] > 0), depends_on_state_only=True
    )
    for agent in (reader, ExactDP(env)):
        costs = []
        for seed in range(1000):
            observation, info = env.reset(seed=seed)
            costs.append(info["cost"])
            for _ in range(5):
                observation, *_, info = env.step(agent.act(observation, info))
                costs[-1] += info["cost"]
        standard_error = np.std(costs) / np.sqrt(1000)
        assert abs(evaluate(agent, env).expected_cost - np.mean(costs)) < 3 * standard_error
    result = evaluate(ExactDP(env), env)
    assert result.expected_cost == pytest.approx(result.expected_optimal_cost)


def test_a_time_limit_is_refused(make_env):
    with pytest.raises(InputError, match="3 steps early"):
        evaluate(STAY, make_env(max_episode_steps=2))


def test_an_agent_that_edits_its_info_is_scored_rightly():
    def act(observation, info):
        info["cost"], info["state"] = -1, 0
        return Action.STAY

    env, start = straight([5, 9, 25, 35]), {"position": (45, 5)}
    editing, plain = (
        evaluate(a, env, np.int64(1), options=start) for a in (SimpleNamespace(act=act), STAY)
    )
    assert (editing.cost, editing.regret) == (plain.cost, plain.regret)


def test_no_expected_cost_is_claimed_under_a_wrapper_that_changes_actions(make_env):
    env = gym.wrappers.StickyAction(make_env(), 0.5)
    assert evaluate(ExactDP(env), env).expected_cost is None


def test_nor_under_any_wrapper_whose_step_is_unknown(make_env):
    class Lazy(gym.Wrapper):
        def step(self, action):
            return self.env.step(Action.STAY)

    env = make_env(slip=0.1)
    assert evaluate(ExactDP(env), Lazy(env)).expected_cost is None
    result = evaluate(ExactDP(env), gym.wrappers.RecordEpisodeStatistics(RegretInfo(env)))
    assert result.expected_cost == pytest.approx(result.expected_optimal_cost)


def test_an_agent_that_reads_a_wrappers_info_is_told_why_it_cant_be_simulated(make_env):
    oracle = SimpleNamespace(act=lambda _, info: info["optimal_action"], depends_on_state_only=True)
    with pytest.raises(InputError, match="optimal_action"):
        evaluate(oracle, RegretInfo(make_env(slip=0.1)))


def test_regret_by_stage_worked_by_hand():
    # At best the tracker is at 5, 15, 25, 35. Staying puts it at 5, 5, 15, 25 at best, and so on.
    env = straight([5, 9, 25, 35])
    result = evaluate(STAY, env)
    assert result.regret_by_stage.tolist() == [216 - 36, 816 - 216, 1316 - 816]
    assert result.regret_out_of_view is None
    # One region shows x from 0 to 9, and five show up to 29. The target is at 5, 9 and 25.
    assert evaluate(STAY, PixelObservation(env)).regret_out_of_view == 500
    assert evaluate(STAY, PixelObservation(env, view=5)).regret_out_of_view == 0
    assert evaluate(STAY, SceneObservation(env, span=0.5)).regret_out_of_view == 600 + 500


@pytest.mark.parametrize("discount", [1, 0.8])
def test_regret_by_stage_sums_to_the_regret_whoever_chose_the_actions(make_env, discount):
    env = gym.wrappers.StickyAction(make_env(stages=12), 0.5)
    for seed in range(5):
        result = evaluate(RandomAgent(env, seed=seed), env, seed, discount=discount)
        assert result.regret_by_stage.sum() == pytest.approx(result.regret)


def test_an_agent_with_a_memory_is_told_when_an_episode_starts():
    calls = []
    agent = SimpleNamespace(
        act=lambda observation, info: calls.append(info["stage"]) or Action.STAY,
        start_episode=lambda: calls.append("start"),
        reset=lambda: calls.append("the weights are lost"),
    )
    for _ in range(2):
        evaluate(agent, straight([5, 9, 25]))
    assert calls == ["start", 0, 1] * 2


def test_constant_velocity_knows_the_past_and_no_future_target():
    steady, turning = straight([5, 15, 25, 35, 45]), straight([5, 15, 25, 15, 5])
    assert evaluate(ConstantVelocity(steady), steady).actions.tolist() == [4, 1, 1, 1]
    for depth in (1, 3):
        played = [evaluate(ConstantVelocity(e, depth=depth), e).actions for e in (steady, turning)]
        assert played[0][:3].tolist() == played[1][:3].tolist()
        assert played[0][3] != played[1][3]


def test_play_gives_a_row_for_each_episode(make_env):
    env = make_env(0, 1, 2, random_start=True)
    table = play(STAY, env, [2, 0])
    assert table.task_index.tolist() == [2, 0]
    for row in table.to_dict("records"):
        result = evaluate(STAY, env, task_index=row["task_index"], options={"random_start": False})
        assert row["cost"] == result.cost == row["optimal_cost"] + sum(row["regret_by_stage"])
        assert (row["lost"], row["regret_out_of_view"]) == (None, None)
        assert json.loads(json.dumps(row)) == row
    assert play(STAY, env, []).columns.equals(table.columns)


@pytest.mark.parametrize("lose_at", [None, 1.8, 0.7])
def test_play_takes_the_luck_out_of_a_stochastic_env(make_env, lose_at):
    env = PixelObservation(make_env(slip=0.3, lose_at=lose_at))
    exact = play(Greedy(env), env).iloc[0]
    assert exact.is_exact
    assert exact.cost == exact.greedy_cost == evaluate(Greedy(env), env).expected_cost
    assert exact.regret == pytest.approx(sum(exact.regret_by_stage), abs=1e-6)
    assert play(ExactDP(env), env).regret[0] == 0
    sampled = play(SimpleNamespace(act=Greedy(env).act), env).iloc[0]
    assert not sampled.is_exact
    assert sampled.cost == pytest.approx(exact.optimal_cost + sum(sampled.regret_by_stage))


def test_only_a_planner_is_told_the_state_in_blind_play(make_env):
    env, keys = RegretInfo(make_env(slip=0.1)), set()
    curious = SimpleNamespace(
        act=lambda _, info: keys.update(info) or 4, depends_on_state_only=True
    )
    assert not play(curious, env, blind=True).told_state[0]
    assert keys == {"stage", "action_mask"}
    with pytest.raises(InputError, match=r"read info\['target'\]"):
        play(SimpleNamespace(act=lambda _, info: info["target"]), env, blind=True)
    assert play(ExactDP(env), env, blind=True)[["told_state", "regret"]].values.tolist() == [[1, 0]]
    assert [play(agent, env).told_state[0] for agent in (STAY, lambda _: 4)] == [True, False]


def test_wrappers_that_skip_frames_or_scramble_the_scene_are_refused(make_env):
    scene = SceneObservation(make_env(preview=2), size=8)
    with pytest.raises(InputError, match="from stage 0 to 2"):
        evaluate(STAY, gym.wrappers.MaxAndSkipObservation(scene, skip=2))
    with pytest.raises(InputError, match="scrambles"):
        evaluate(STAY, gym.wrappers.ResizeObservation(scene, (4, 4)))
    space = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)
    last = gym.wrappers.TransformObservation(scene, lambda seen: np.moveaxis(seen, 0, -1), space)
    for env in (last, PixelObservation(make_env())):
        resized = gym.wrappers.ResizeObservation(env, (4, 4))
        assert evaluate(STAY, resized).cost == evaluate(STAY, scene).cost


@pytest.mark.slow
def test_tensors_in_place_of_arrays_change_no_score(make_env):
    pytest.importorskip("array_api_compat")
    env = make_env(slip=0.2)
    tensors = gym.wrappers.NumpyToTorch(env)
    for agent in (lambda seen: (seen[3] > 0) * 1, ExactDP(env)):
        plain, converted = (evaluate(agent, each) for each in (env, tensors))
        assert (converted.cost, converted.expected_cost) == (plain.cost, plain.expected_cost)
