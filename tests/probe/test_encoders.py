import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from agents import Lookahead, evaluate
from agents.probe import rank_encoders, readout, split_by_clip
from agents.probe.encoders import FRAME_CODES, Encoder, find_model
from agents.probe.ranking import draw_frames
from dragonfly_env import InputError, Task, load_suite
from dragonfly_env.codes import ImageEncoder, MotionEnergy

SMALL = {"size": 96, "labeled_frames": (2, 12)}


@pytest.fixture(scope="module")
def tasks(red_task):
    return list(map(red_task, range(6))), list(map(red_task, range(6, 10)))


def red_finder():
    """A network whose one channel is silent unless it sees red, as if it had been trained."""
    network = nn.Sequential(nn.Conv2d(3, 1, 1), nn.ReLU(), nn.AvgPool2d(8))
    network[0].load_state_dict(
        {"weight": torch.tensor([1.0, -1, 0]).reshape(1, 3, 1, 1), "bias": -torch.ones(1)}
    )
    return network


def checked(model, shape=(64, 96)):
    return Encoder(find_model(model) if isinstance(model, str) else model, shape)


@pytest.mark.slow
def test_a_network_that_knows_the_target_beats_its_twin_and_a_finer_map(tasks):
    network, state = red_finder(), torch.get_rng_state()
    rows = rank_encoders({"red": network, "gray": lambda p: p.mean(axis=2)}, *tasks, **SMALL)
    assert rows.keys() == {"red", "red (random weights)", "gray", "pixels"}
    red, twin = rows["red"], rows["red (random weights)"]
    assert (red.found.value, red.map_shape, len(red.episodes)) == (1, (8, 12, 1), 2 * 3 * 4)
    assert red.score.interval[0] > max(0.8, twin.score.interval[1])
    assert rows["gray"].found.value < 0.6
    assert rows["gray"].true_cell == red.true_cell > 0.8
    assert network[0].bias.item() == -1
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.slow
def test_each_frame_is_encoded_once_and_a_changed_encoder_is_not_resumed(tasks):
    seen, channel = [], [0]

    def encoder(picture):
        seen.append(picture.tobytes())
        return picture[::8, ::8, channel]

    def run():
        seen.clear()
        return rank_encoders({"mine": encoder}, *tasks, **SMALL)["mine"].episodes.score, len(seen)

    first, calls = run()
    assert calls - len(set(seen)) == 3  # One test picture, and the two frames that identify it.
    again, fewer = run()
    assert np.array_equal(first, again)
    assert fewer == 11 + 2
    channel[0] = 2
    changed, as_many = run()
    assert as_many == calls
    assert changed.mean() < first.mean()


def test_the_readout_of_two_cells_is_logistic_regression_on_their_difference():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 2, 3)).astype(np.float32)
    differences = features[:, 1] - features[:, 0]
    labels = (differences @ [1, -2, 0] + rng.logistic(size=200) > 0).astype(int)
    found = readout.minimize(features, np.eye(2)[labels], 5, np.zeros(3))
    expected = LogisticRegression(C=1 / 5, fit_intercept=False).fit(differences, labels).coef_[0]
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_the_ridge_is_strong_where_the_features_are_noise():
    rng = np.random.default_rng(0)
    maps, places = rng.normal(size=(16, 4, 5, 40)), rng.random((16, 2))
    assert np.linalg.norm(readout.fit_readout(maps, places)) < 0.3
    maps[..., 0] = readout.cell_shares(places, (4, 5)).reshape(16, 4, 5)
    assert readout.fit_readout(maps[..., :2], places)[0] > 3


def test_a_place_is_shared_among_the_cells_around_it():
    # A quarter of the way from the second column's center to the third's, in the top row.
    shares = readout.cell_shares(np.array([[1.75 / 4, 0.1]]), (2, 4))
    np.testing.assert_allclose(shares, [[0, 0.75, 0.25, 0, 0, 0, 0, 0]])


def test_draws_spread_over_the_tasks_and_skip_targets_outside_the_frame():
    frames = np.zeros((3, 20, 20), np.uint8)
    tasks = [Task(frames, [(5, 5), (25, 5), (9, y)], region_size=5) for y in range(3)]
    drawn = draw_frames(tasks, np.random.default_rng(0))
    assert sorted(drawn) == list(itertools.product(range(3), (0, 2)))
    assert {index for index, _ in drawn[:3]} == {0, 1, 2}


def game(task):
    return gym.make("DragonflyTrack-v0", task=task, lose_at=3, preview=5)


def test_the_beliefs_are_the_marginals_of_all_paths():
    task = Task(np.zeros((4, 10, 30), np.uint8), [(15, 5)] * 4, region_size=10)
    maps = np.random.default_rng(0).normal(size=(4, 1, 3))
    walk = np.exp(-(np.subtract.outer(range(3), range(3)) ** 2) / (2 * (1 + 1 / 6)))
    walk /= walk.sum(axis=1, keepdims=True)
    start = np.exp(-((np.array([4.5, 14.5, 24.5]) - 15) ** 2) / (2 * 5**2))
    a, b, c = np.exp(maps[:3, 0])
    joint = np.einsum("i,ij,j,jk,k->jk", start * a, walk, b, walk, c)
    found = np.squeeze(readout.MapPlanner(game(task), task, maps).beliefs(0, 2))
    np.testing.assert_allclose(found, [joint.sum(1), joint.sum(0)] / joint.sum(), atol=0.003)


def test_on_true_maps_the_planner_plays_as_lookahead_does_and_ignores_a_far_decoy(red_task):
    task = red_task(3, stages=14)
    maps = np.full((14, 64, 96), -50.0)
    maps[range(14), task.targets[:, 1], task.targets[:, 0]] = 0
    maps[4:6, 0, 95] = 1
    env = game(task)
    expected = evaluate(Lookahead(env, depth=5), env)
    assert evaluate(readout.MapPlanner(env, task, maps), env).cost == expected.cost
    assert expected.cost < expected.greedy_cost
    assert readout.found_share(task, maps) == 12 / 14


def test_the_planner_sees_neither_the_targets_nor_past_the_preview(red_task):
    task = red_task(0, stages=9)
    other = task.with_targets(np.tile(task.targets[0], (9, 1)))
    maps = np.random.default_rng(0).normal(0, 3, (9, 8, 12))
    later = np.concatenate([maps[:6], -maps[6:]])

    def costs(task, maps, stage):
        env = game(task)
        scenario = env.unwrapped.scenarios[0]
        start = np.array([scenario.model.start])
        return readout.MapPlanner(env, task, maps).action_costs(scenario, stage, start)

    np.testing.assert_array_equal(costs(task, maps, 0), costs(other, later, 0))
    assert not np.allclose(costs(task, maps, 1), costs(task, later, 1))


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.slow) for name in FRAME_CODES if name != "learned"],
)
def test_a_code_responds_most_in_the_cell_that_holds_a_pattern(name):
    frame = np.zeros((1, 3, 64, 96), np.uint8)
    frame[0, 0, 20:28:2, 68:76] = 255
    strength = np.linalg.norm(checked(name)(frame)[0], axis=-1)
    assert np.unravel_index(strength.argmax(), strength.shape) == (1, 4)
    assert strength[3, 0] == 0


class Block(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def test_of_a_coarse_network_the_last_block_with_cells_of_16_pixels_is_read():
    blocks = [Block(nn.Conv2d(4, 4, 1)) for _ in range(3)]
    next_stage = nn.Sequential(nn.Conv2d(4, 6, 1), nn.Conv2d(6, 4, 2, 2))
    network = nn.Sequential(nn.Conv2d(3, 4, 16, 16), *blocks[:2], next_stage, blocks[2])
    assert (checked(network).reader.layer, checked(network).grid) == ("2", (4, 6))
    assert checked(ImageEncoder(network, layer="4")).grid == (2, 3)


def test_a_twin_keeps_no_weight_and_no_statistic_of_its_network():
    network = nn.Sequential(nn.Conv2d(3, 4, 16, 16), nn.BatchNorm2d(4))
    network.position = nn.Parameter(torch.arange(99.0))
    network[1].running_mean += 1
    twin, again = (checked(network).twin(0).reader.model.module for _ in range(2))
    assert not torch.equal(twin[0].weight, network[0].weight)
    assert not torch.equal(twin.position, network.position)
    assert not twin[1].running_mean.any()
    assert torch.equal(twin[0].weight, again[0].weight)
    assert checked(nn.AvgPool2d(16)).twin(0) is None


@pytest.mark.parametrize(
    ("encoders", "options", "message"),
    [
        ({"mine": np.ravel}, {}, "mine: it gives a vector"),
        ({"mine": np.fliplr}, {}, "mine: .* that follows a spot"),
        ({"mine": MotionEnergy()}, {}, "--representations"),
        (["motion"], {}, "That name is for --representations"),
        ("gabor", {}, "a list of names"),
        ([np.abs], {}, "a list of names"),
        ([], {"labeled_frames": []}, "nothing to fit on"),
        ([], {"size": 8}, "from 32"),
    ],
)
def test_what_cannot_be_ranked_is_refused(tasks, encoders, options, message):
    with pytest.raises(InputError, match=message):
        rank_encoders(encoders, *tasks, **SMALL | options)


def test_a_training_task_is_not_scored(tasks):
    with pytest.raises(InputError, match="train"):
        rank_encoders([], tasks[0], tasks[0][:1])


def test_a_flight_that_even_the_optimum_loses_is_not_scored(tasks):
    cut = Task(np.zeros((3, 64, 96), np.uint8), [(5, 5), (90, 60), (90, 60)], region_size=5)
    with pytest.raises(InputError, match=r"loses the test tasks \[1\]"):
        rank_encoders([], tasks[0], [tasks[1][0], cut])


@pytest.mark.slow
def test_a_splits_name_stands_for_its_tasks():
    suite, options = load_suite(), {"size": 64, "labeled_frames": [1]}
    named, listed = (
        rank_encoders([], train, suite["blank-validation"][:1], **options)["pixels"]
        for train in ("blank-train", suite["blank-train"])
    )
    assert named.episodes.equals(listed.episodes)


@pytest.mark.parametrize("train", ["wild", "real-train", [], [0, 1], None])
def test_what_is_neither_tasks_nor_a_drawn_split_is_refused(tasks, train):
    with pytest.raises(InputError, match=r"^train.* must be"):
        rank_encoders([], train, tasks[1])


def test_no_clip_is_both_fitted_and_scored(red_task):
    tasks = list(map(red_task, range(12)))
    for index, task in enumerate(tasks):
        task.footage.clip_name = f"clip{index // 2}"
    train, test = split_by_clip(tasks)
    assert (len(train), len(test), set(train + test)) == (8, 4, set(tasks))
    assert len({task.clip for task in train[:4] + test[:2]}) == 6
    with pytest.raises(InputError, match="share a task"):
        rank_encoders([], tasks[:2], tasks[1:])
    with pytest.raises(InputError, match="two clips"):
        split_by_clip(tasks[:2])
