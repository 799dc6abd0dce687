import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch

from agents import evaluate
from agents.bench import score_policy
from dragonfly_env import InputError, Task, load_suite
from examples import detect_and_plan, ppo, resnet_encoder, taught_cnn

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.mark.slow
def test_a_networks_layer_is_scored_beside_the_controls(make_task, capsys):
    stand_in = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 32, 32), torch.nn.Flatten())
    resnet_encoder.compare(stand_in, "0", [make_task(0)], [make_task(1)])
    rows = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert rows.keys() == {"0", "0 (random weights)", "pixels"}


@pytest.mark.slow
def test_the_taught_cnn_learns_to_play_unseen_flights_from_pictures():
    train, test = (
        [Task.builtin(i, scenery=0) for i in each] for each in (range(24), range(50, 56))
    )
    ratios = taught_cnn.train_and_score(train, test, batches=200)
    # Never moving costs about 60 times the optimum.
    assert np.median(ratios) < 3


@pytest.mark.slow
def test_ppo_learns_the_live_game_from_rewards_alone():
    tasks = [Task.live(index, scenery=0, clutter=0) for index in range(36)]
    agent = ppo.PPO(gym.make("DragonflyTrackLive-v0", task=tasks[:30]), live=True).learn(8000)
    result = score_policy(agent, load_suite("live-v1"), splits={"unseen": tasks[30:]})
    # Standing still scores 0.05.
    assert float(result.scores["unseen"]) > 0.3


@pytest.mark.slow
def test_ppo_learns_the_game_from_rewards_alone():
    train, test = (
        gym.make("DragonflyTrackGame-v0", task=tasks, scenery=0, clutter=0)
        for tasks in (range(30), range(50, 56))
    )
    agent = ppo.PPO(train).learn(8000)
    results = [evaluate(agent, test, task_index=index) for index in range(6)]
    # Standing still scores 0.03.
    assert np.mean([result.optimal_cost / result.cost for result in results]) > 0.3


@pytest.mark.parametrize("example", [ppo, taught_cnn])
def test_a_mirrored_scene_has_the_mirrored_actions(example):
    moves = np.array([(-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)])
    scenes = torch.zeros(5, 1, 3, 3)
    scenes[range(5), 0, 1 + moves[:, 1], 1 + moves[:, 0]] = 1
    for way in range(8):
        views, actions = example.mirrored(scenes, way)
        # One gives the action that each action becomes, and the other the inverse.
        turned, expected = (views, scenes[actions]) if example is ppo else (views[actions], scenes)
        assert torch.equal(turned, expected)


@pytest.mark.slow
def test_detect_and_plan_learns_to_play_unseen_flights_from_pictures():
    train, test = (
        gym.make("DragonflyTrackScene-v0", task=[Task.builtin(i, scenery=0) for i in each])
        for each in (range(8), range(50, 53))
    )
    agent = detect_and_plan.DetectAndPlan(train, batches=100).learn()
    results = [evaluate(agent, test, task_index=index) for index in range(3)]
    # Greedy play, which is told the next target, costs about 1.6 times the optimum.
    assert np.median([result.cost / result.optimal_cost for result in results]) < 1.3


def test_detect_and_plan_refuses_another_observation():
    with pytest.raises(InputError, match="default scene"):
        detect_and_plan.DetectAndPlan(gym.make("DragonflyTrack-v0"))


@pytest.mark.parametrize("count", [1, 3, 5])
def test_the_planned_action_starts_the_cheapest_of_all_paths(count):
    actions = np.array(list(itertools.product(range(5), repeat=count)))
    paths = detect_and_plan.MOVES[actions].cumsum(axis=1)
    for targets in np.random.default_rng(0).normal(0, 1.5, (20, count, 2)).cumsum(axis=1):
        cheapest = ((paths - targets) ** 2).sum(axis=(1, 2)).argmin()
        assert detect_and_plan.best_action(targets) == actions[cheapest, 0]


def test_the_filter_ignores_a_far_decoy_and_moves_with_the_tracker():
    centers = detect_and_plan.cell_centers(detect_and_plan.CELLS)
    targets = centers[np.array([(19, 16), (22, 17), (25, 19)])]
    log_odds = np.full((3, len(centers), len(centers)), -20.0)
    log_odds[range(3), [16, 17, 19], [19, 22, 25]] = 5
    log_odds[1, 2, 2] = 7
    target_filter = detect_and_plan.TargetFilter(speed=1)
    np.testing.assert_allclose(target_filter.advance(log_odds), targets, atol=0.01)

    target_filter.follow(np.array([1, 0]))
    unseen = np.full_like(log_odds[:1], np.log(1 / len(centers) ** 2))
    np.testing.assert_allclose(target_filter.advance(unseen), targets[:1] - (1, 0), atol=0.02)
