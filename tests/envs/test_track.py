import copy
import pickle
import subprocess
import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given
from hypothesis import strategies as st

from dragonfly_env import Action, InputError, Task
from dragonfly_env.envs.render import TARGET_COLOR, TRACKER_COLORS

HAND_TASK = Task(
    np.zeros((3, 30, 40), np.uint8), [(15, 5), (22, 9), (30, 20)], region_size=10
)  # fmt: skip


def test_an_episode_worked_by_hand():
    env = gym.make("DragonflyTrack-v0", task=HAND_TASK)
    observation, info = env.reset(seed=0)
    np.testing.assert_allclose(observation, [0, 15 / 40, 5 / 30, 0, 0, 0.7, 0.4], rtol=1e-6)
    assert info["action_mask"].tolist() == [1, 1, 0, 1, 1]
    assert env.action_masks().tolist() == [True, True, False, True, True]

    observation, reward, terminated, truncated, info = env.step(Action.UP)
    assert (info["position"].tolist(), info["cost"], reward) == ([15, 5], 65, -0.65)
    assert (terminated, truncated) == (False, False)

    observation, reward, terminated, truncated, info = env.step(Action.DOWN)
    np.testing.assert_allclose(observation, [1, 15 / 40, 0.5, 1.5, 0.5, 1.5, 0.5], rtol=1e-6)
    assert (info["stage"], info["target"].tolist(), reward) == (2, [30, 20], -2.5)
    assert (terminated, truncated) == (True, False)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(Action.STAY)


@given(st.integers(0, 999), st.lists(st.integers(0, 4), min_size=5, max_size=5), st.integers(0, 7))
@pytest.mark.slow
def test_rewards_and_costs_agree(make_env, seed, actions, preview):
    env = make_env(seed, preview=preview)
    targets = env.unwrapped.task.targets
    _, first = env.reset()
    rewards, cost = 0, ((first["position"] - targets[0]) ** 2).sum()
    for stage, action in enumerate(actions, 1):
        observation, reward, *_, info = env.step(action)
        rewards += reward
        cost += ((info["position"] - targets[stage]) ** 2).sum()
        assert observation in env.observation_space
        assert len(observation) == 5 + 2 * preview
        assert {k: type(v) for k, v in info.items()} == {k: type(v) for k, v in first.items()}
    assert first["cost"] - 100 * rewards == pytest.approx(cost)


def test_a_target_far_outside_the_frame_is_within_the_bounds():
    env = gym.make("DragonflyTrack-v0", task=HAND_TASK.with_targets([(0, 0), (-900, 5), (5, 700)]))
    assert env.reset()[0] in env.observation_space
    assert env.step(1)[0] in env.observation_space


def test_reset_draws_a_task_or_takes_one(make_env):
    env = make_env(0, 1, 2)
    drawn = [env.reset(seed=seed)[1]["task_index"] for seed in range(30)]
    assert set(drawn) == {0, 1, 2}
    assert drawn == [env.reset(seed=seed)[1]["task_index"] for seed in range(30)]
    _, info = env.reset(seed=2**64 - 1, options={"task_index": 2, "minari_autoseed": False})
    assert (info["task_index"], info["task_key"]) == (2, env.unwrapped.task.key)


def test_reset_starts_where_it_is_told():
    env = gym.make("DragonflyTrack-v0", task=HAND_TASK)
    _, info = env.reset(options={"stage": 1, "position": (35, 25)})
    assert (info["stage"], info["position"].tolist(), info["cost"]) == (1, [35, 25], 13**2 + 16**2)
    assert env.step(Action.STAY)[2]


@pytest.mark.parametrize("by_option", [False, True])
def test_a_random_start_covers_exactly_the_reachable_states(by_option):
    env = gym.make("DragonflyTrack-v0", task=HAND_TASK, random_start=not by_option)
    options = {"random_start": True} if by_option else None
    infos = [env.reset(seed=seed, options=options)[1] for seed in range(80)]
    assert {(info["stage"], *info["position"]) for info in infos} == {
        (0, 15, 5), (1, 15, 5), (1, 5, 5), (1, 25, 5), (1, 15, 15)
    }  # fmt: skip


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("env_id", ["DragonflyTrack-v0", "DragonflyTrackOvercomplete-v0"])
def test_a_copy_in_mid_episode_goes_on_alike_and_apart(make_task, duplicate, env_id):
    env = gym.make(env_id, task=[make_task(0), make_task(1)], slip=0.4, render_mode="rgb_array")
    env.reset(seed=3)
    env.step(1)
    env.render()
    twin = duplicate(env)
    ours, theirs = ([e.step(2), e.render(), e.step(0), e.reset(), e.step(3)] for e in (env, twin))
    assert data_equivalence(ours, theirs, exact=True)


def test_slip_fails_a_control_as_often_as_asked():
    env = gym.make("DragonflyTrack-v0", task=HAND_TASK, slip=0.25)
    env.reset(seed=0)
    xs = []
    for _ in range(2000):
        env.reset()
        xs.append(env.step(Action.RIGHT)[4]["position"][0])
    assert set(xs) == {15, 25}
    assert xs.count(15) / 2000 == pytest.approx(0.25, abs=0.03)


def test_a_random_target_is_drawn_but_never_shown():
    outcomes = [[(15, 5), (15, 5)], [(10, 10), (30, 10)], [(0, 0), (0, 20)]]
    task = HAND_TASK.with_targets(outcomes, probabilities=[[1, 0], [0.2, 0.8], [0.5, 0.5]])
    env = gym.make("DragonflyTrack-v0", task=task)
    xs = []
    for seed in range(1000):
        env.reset(seed=seed)
        observation, *_, info = env.step(Action.STAY)
        xs.append(info["target"][0])
        assert info["cost"] == {10: 50, 30: 250}[xs[-1]]
        assert observation[3:].tolist() == pytest.approx([1.1, 0.5, -1.5, 0.5])
    assert xs.count(30) / 1000 == pytest.approx(0.8, abs=0.04)


def test_the_picture_shows_the_frame_the_lattice_the_square_and_the_trails():
    task = Task(
        np.full((3, 200, 300), 90, np.uint8), [(60, 60), (60, 150), (200, 150)], region_size=40
    )
    env = gym.make("DragonflyTrack-v0", task=task, render_mode="rgb_array")
    env.reset()
    env.step(Action.RIGHT)
    env.step(Action.RIGHT)
    picture = env.render().astype(int)
    assert picture.shape == (200, 300, 3)
    assert picture[10, 10].tolist() == [90] * 3
    assert picture[10, 40].min() > 110
    assert tuple(picture[50, 159]) == TRACKER_COLORS[0]
    assert np.abs(picture[60, 75] - TRACKER_COLORS[0]).max() < 30
    assert np.abs(picture[150, 110] - TARGET_COLOR).max() < 30
    env.reset()
    assert env.render()[60, 105].tolist() == [90] * 3


def test_human_mode_draws_each_step_in_one_figure(make_env):
    from matplotlib import pyplot

    human, recorded = make_env(render_mode="human"), make_env(render_mode="rgb_array")
    before = pyplot.get_fignums()
    for env in (human, recorded):
        env.reset()
        env.step(1)
    (number,) = set(pyplot.get_fignums()) - set(before)
    assert np.array_equal(pyplot.figure(number).axes[0].images[0].get_array(), recorded.render())
    human.close()
    assert pyplot.get_fignums() == before


@pytest.mark.slow
def test_the_state_observation_loads_and_draws_nothing_heavy():
    code = """
import sys, gymnasium as gym, dragonfly_env, agents
env = gym.make("DragonflyTrack-v0", task=range(10**9), render_mode="rgb_array")
agents.evaluate(agents.ExactDP(env), env)
heavy = {"cv2", "numba", "matplotlib", "torch", "scipy"}
print(len(dragonfly_env.frame_cache), *heavy & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["0"]


def test_built_in_options_reach_the_tasks():
    env = gym.make("DragonflyTrack-v0", task=[4, 9], difficulty="hard", scenery=1)
    env.reset(options={"task_index": 1})
    assert env.unwrapped.task == Task.builtin(9, difficulty="hard", scenery=1)


@pytest.mark.parametrize("action", [5, -1, 1.0, "1", None, True, np.array([1, 2])])
def test_an_action_outside_the_space_is_refused_and_changes_nothing(make_env, action):
    env = make_env()
    env.reset()
    with pytest.raises(InputError, match="from 0 to 4"):
        env.step(action)
    assert env.step(np.array(4))[4]["stage"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": -1}, "task must be a whole number"),
        ({"task": []}, "task must be"),
        ({"task": "clip.mp4"}, "give video="),
        ({"task": HAND_TASK, "difficulty": "hard"}, "built-in tasks"),
        ({"task": 1, "video": "a", "track": "b"}, "not both"),
        ({"track": "boxes.txt"}, "give both"),
        ({"video": "clip.mp4"}, "needs a track.*keyframes"),
        ({"region_size": 40}, "with video="),
        ({"previews": 2}, "no option 'previews'"),
        ({"preview": -1}, "preview"),
        ({"slip": 1.5}, "slip"),
        ({"random_start": "false"}, "random_start"),
        ({"controls": [(0.5, 0)]}, "controls"),
        ({"distance": "euclidean"}, "distance"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        gym.make("DragonflyTrack-v0", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task_index": 1}, "from 0 to 0"),
        ({"stage": 2}, "from 0 to 1"),
        ({"position": (16, 5)}, "x runs from 5 to 35"),
        ({"offset": (0, 1)}, "no option 'offset'"),
        ({"task": 0}, "It takes task_index"),
    ],
)
def test_bad_reset_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        gym.make("DragonflyTrack-v0", task=HAND_TASK).reset(options=options)


def test_tasks_of_different_region_sizes_play_as_each_does_alone():
    env = gym.make("DragonflyTrack-v0", task=[3, HAND_TASK, 4], preview=2)
    scenarios = env.unwrapped.scenarios
    assert scenarios.region_sizes == (10, 110)
    assert scenarios.sample_tasks == (HAND_TASK, Task.builtin(3))
    assert (scenarios.task_at(2), scenarios[1].preview) == (Task.builtin(4), 2)
    for index, task in enumerate([3, HAND_TASK]):
        alone = gym.make("DragonflyTrack-v0", task=task, preview=2)
        alone.reset()
        env.reset(options={"task_index": index})
        (observation, reward, *_), (expected, expected_reward, *_) = env.step(1), alone.step(1)
        assert (observation.tolist(), reward) == (expected.tolist(), expected_reward)
        assert observation in env.observation_space


@pytest.mark.parametrize("env_id", ["DragonflyTrack-v0", "DragonflyTrackPixels-v0"])
def test_an_unknown_keyword_is_also_pythons_usual_type_error(env_id):
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'") as caught:
        gym.make(env_id, frameskip=1)
    assert isinstance(caught.value, InputError)


def test_reset_refuses_typos_and_lets_other_libraries_options_pass(make_env):
    env = make_env()
    for name in ("Stage", "stgae", "stages", "state", "task-index", "postion", "randomStart"):
        with pytest.raises(InputError, match="has no option"):
            env.reset(options={name: 1})
    for name in ("target", "message", "usage", "storage", "rotation", "random_seed", "", 7):
        assert env.reset(options={name: 1})[1]["stage"] == 0


def test_a_long_preview_takes_no_memory_for_each_lattice_point():
    targets = [(100, 100), (900, 40), (17, 600)]
    task = Task(np.zeros((3, 700, 1000), np.uint8), targets, region_size=5)
    tracemalloc.start()
    env = gym.make("DragonflyTrack-v0", task=task, preview=1000)
    envs = gym.make_vec("DragonflyTrack-v0", 2, task=task, preview=1000)
    env.reset(), envs.reset()
    observation, *_, info = env.step(1)
    assert np.array_equal(envs.step([1, 1])[0][0], observation)
    assert env.unwrapped.scenario.locate(observation) == (1, info["state"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(task.lattice)  # One dense table takes 8,000 bytes a point.
    offsets = (np.array([targets[1], *[targets[2]] * 1000]) - (105, 100)) / 5
    np.testing.assert_allclose(observation, [0.5, 0.105, 1 / 7, *offsets.ravel()], rtol=1e-6)
