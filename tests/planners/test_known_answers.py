"""The paper's appendix A1, and optima of real clips that Dijkstra's algorithm confirmed."""

import itertools

import gymnasium as gym
import numpy as np
import pytest

from agents import ExactDP, Greedy, Lookahead, NeuroDP, Rollout, evaluate
from dragonfly_env import Task
from dragonfly_env.wrappers import NoiseObservation, SparseCodeObservation


def line(xs, probabilities=None):
    targets = np.stack([xs, np.zeros_like(xs)], axis=-1)
    frames = np.zeros((len(xs), 1, 4), np.uint8)
    task = Task(frames, targets, region_size=1, probabilities=probabilities)
    return gym.make("DragonflyTrack-v0", task=task, controls=[(0, 0), (1, 0)], distance="absolute")


def clip(data, name, region_size, frame_stride):
    files = {"video": data / f"clips/{name}.mp4", "track": data / f"clips/{name}.txt"}
    return gym.make(
        "DragonflyTrack-v0", **files, region_size=region_size, frame_stride=frame_stride
    )


def test_appendix_a1_with_a_known_target():
    env = NoiseObservation(line([0, 0, 2, 3]), size=8)
    for agent in (ExactDP(env), NeuroDP(env), NeuroDP(env, solver="direct"), Rollout(env)):
        result = evaluate(agent.learn(), env)
        assert (result.cost, result.actions.tolist()) == (1, [1, 1, 1])
    greedy = evaluate(Greedy(env), env)
    assert (greedy.cost, greedy.actions.tolist()) == (2, [0, 1, 1])
    table = env.unwrapped.model.solve()
    assert [table[k, : k + 1].tolist() for k in range(4)] == [[1], [2, 1], [4, 2, 0], [3, 2, 1, 0]]


@pytest.mark.parametrize(("p1", "p2"), list(itertools.product([0.51, 0.6, 0.75, 0.9, 1], repeat=2)))
def test_appendix_a1_with_a_random_target(p1, p2):
    env = line([[0, 0], [0, 1], [1, 2]], [[1, 0], [p1, 1 - p1], [1 - p2, p2]])
    env = NoiseObservation(env, size=8)
    optimum = 1 - abs(p2 - p1)
    for agent in (ExactDP(env), NeuroDP(env), Rollout(env)):
        result = evaluate(agent.learn(), env)
        assert result.expected_cost == pytest.approx(optimum)
        assert result.expected_optimal_cost == pytest.approx(optimum)
    loss = evaluate(Greedy(env), env).expected_cost - optimum
    assert loss == pytest.approx(2 * max(p2 - p1, 0), abs=1e-12)


@pytest.mark.parametrize(
    ("name", "region_size", "stride", "stages", "points", "start", "optimal", "greedy"),
    [
        ("drone_045", 40, 8, 41, 180, (234, 324), 17620, 37300),
        ("drone_045", 40, 1, 323, 180, (234, 324), 91876, 91956),
        ("drone_045", 110, 16, 21, 20, (234, 324), 48241, 52641),
        ("drone_027", 20, 4, 77, 775, (384, 418), 78127, 78607),
        ("bird_025", 40, 16, 20, 180, (230, 251), 18570, 63050),
        ("bird_025", 37, 12, 27, 208, (230, 251), 16947, 44179),
    ],
)
def test_real_clips(data, name, region_size, stride, stages, points, start, optimal, greedy):
    env = clip(data, name, region_size, stride)
    model = env.unwrapped.model
    assert (model.horizon, model.n_states, env.unwrapped.task.start) == (stages, points, start)
    assert evaluate(ExactDP(env).learn(), env).cost == optimal
    result = evaluate(Greedy(env), env)
    assert (result.cost, result.greedy_cost, result.optimal_cost) == (greedy, greedy, optimal)


def test_lookahead_on_the_drone(data):
    env = clip(data, "drone_045", 40, 8)
    costs = [evaluate(Lookahead(env, depth=depth), env).cost for depth in (1, 2, 3, 5, 40)]
    assert costs == [37300, 25060, 23140, 23140, 17620]


@pytest.mark.parametrize(("name", "stride"), [("drone_045", 8), ("bird_025", 16)])
@pytest.mark.slow
def test_neuro_dp_is_optimal_on_the_overcomplete_code(data, name, stride):
    env = SparseCodeObservation(clip(data, name, 40, stride), overcompleteness=2.25)
    for solver in ("incremental", "direct"):
        assert evaluate(NeuroDP(env, solver=solver).learn(), env).regret == 0
