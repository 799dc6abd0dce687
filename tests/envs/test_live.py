import itertools
from collections import Counter
from functools import cache

import gymnasium as gym
import numpy as np
import pytest

from dragonfly_env import InputError, Task, export_mdp, load_suite, q_values
from dragonfly_env.models import LiveModel
from dragonfly_env.models.chain import Motion, chain
from dragonfly_env.wrappers import RegretInfo

LIVE = "DragonflyTrackLive-v0"
MOVES = [(-110, 0), (110, 0), (0, -110), (0, 110), (0, 0)]


def states_only(tasks, **options):
    options = {"preview": 0, "lose_at": 3, **options}
    return gym.make("DragonflyTrack-v0", task=tasks, live=True, **options)


def steps_of(task):
    return np.diff(np.rint((task.targets - (640, 360)) / 27.5).astype(int), axis=0)


@cache
def twins(length):
    """Two indices whose flights share just `length` positions, the last of them in a dart."""
    seen = {}
    for index in range(10_000):
        task = Task.live(index)
        other = seen.setdefault(task.targets[:length].tobytes(), index)
        parts = (Task.live(other).targets[length] != task.targets[length]).any()
        if parts and abs(steps_of(task)[length - 2]).max() > 1:
            return other, index
    raise AssertionError("no two flights share their start")


def test_flights_keep_the_published_rules():
    after_hover, after_three = Counter(), Counter()
    for index in range(600):
        task = Task.live(index)
        assert task.start == tuple(task.targets[0]) == (640, 360)
        assert (abs(task.targets - (640, 360)) <= (550, 275)).all()
        steps = [(0, 0), *map(tuple, steps_of(task))]
        after_hover.update(b == (0, 0) for a, b in itertools.pairwise(steps) if a == (0, 0))
        runs = [(np.array(step), len(list(run))) for step, run in itertools.groupby(steps)]
        for (hover, _), (way, winds), (dart, darts) in zip(*[iter(runs[:-1])] * 3, strict=False):
            assert (abs(hover).max(), abs(way).max(), winds) == (0, 1, 2)
            assert (np.sign(dart) == way).all()
            assert sorted(abs(dart)) in ([[3, 3], [2, 4]] if way.all() else [[0, 4]])
            assert 3 <= darts <= 6
        if runs[1][0].tolist() in ([1, 0], [-1, 0]):  # From the center, a fourth step fits.
            after_three[runs[2][1] > 3] += 1
    assert after_hover[True] / after_hover.total() == pytest.approx(0.4, abs=0.02)
    assert after_three[True] / after_three.total() == pytest.approx(0.6, abs=0.1)


def test_the_chain_and_its_flights_never_change():
    assert chain().moves.shape == (14_823, 14_823)
    np.testing.assert_allclose(chain().moves.sum(axis=1), 1)
    assert Task.live(0).targets[[9, 19, 29]].tolist() == [[1108, 333], [530, 525], [475, 195]]
    assert Task.live(0).key == 87907565918316


def expectimax(motion, position, steps, discount, slip):
    """Each action's expected return, by trying every action after every move of the target."""
    returns = []
    for dx, dy in MOVES:
        x, y = position[0] + dx, position[1] + dy
        moved = (x, y) if abs(x - 640) <= 550 and abs(y - 360) <= 220 else position
        total = 0.0
        for (place, odds), (following, chance) in itertools.product(
            [(moved, 1 - slip), (position, slip)][: 1 + bool(slip)], motion.successors().items()
        ):
            reward = (
                1
                - sum((a - b) ** 2 for a, b in zip(place, following.position, strict=True)) / 330**2
            )
            if reward >= 0:
                rest = expectimax(following, place, steps - 1, discount, slip) if steps > 1 else [0]
                total += odds * chance * (reward + discount * max(rest))
        returns.append(total)
    return returns


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "discount", "slip"), [(4, 1.0, 0.0), (3, 0.8, 0.25)])
def test_the_key_is_what_brute_force_gives_near_the_end(steps, discount, slip):
    env, stage = states_only(range(8), slip=slip), 29 - steps
    for index in range(8):
        motion = Motion()
        for target in Task.live(index).targets[1 : stage + 1].tolist():
            [motion] = [each for each in motion.successors() if list(each.position) == target]
        start = {"task_index": index, "stage": stage, "random_start": True}
        _, info = env.reset(seed=index, options=start)
        expected = expectimax(motion, tuple(info["position"].tolist()), steps, discount, slip)
        np.testing.assert_allclose(q_values(env, info, discount=discount), expected, atol=1e-9)


@pytest.mark.slow
def test_bellman_errors_average_zero_over_many_flights():
    envs = gym.make_vec("DragonflyTrack-v0", 64, task=range(1500), live=True, preview=0, lose_at=3)
    rng, errors = np.random.default_rng(0), []
    values, restarts = q_values(envs, envs.reset(seed=0)[1]), np.zeros(64, bool)
    for _ in range(240):
        actions = np.where(rng.random(64) < 0.1, rng.integers(5, size=64), values.argmax(axis=1))
        _, rewards, ended, _, info = envs.step(actions)
        before, values = values[np.arange(64), actions], q_values(envs, info)
        errors += (rewards + values.max(axis=1) - before)[~restarts].tolist()
        restarts = ended
    assert np.std(errors) > 0.02  # With hindsight, every error would be 0.
    assert abs(np.mean(errors)) < 3 * np.std(errors) / np.sqrt(len(errors))


@pytest.mark.slow
@pytest.mark.parametrize("looks", [{"clutter": 0}, {"distractors": 5, "shake": 0.25}])
def test_two_tasks_with_one_past_show_and_are_worth_the_same_up_to_there(looks):
    tasks = [Task.live(index, scenery=3, **looks) for index in twins(8)]
    first, second = (np.array(list(itertools.islice(t.footage.stream(), 9))) for t in tasks)
    assert (first == second).all(axis=(1, 2)).tolist() == [True] * 8 + [False]
    envs = [RegretInfo(gym.make(LIVE, task=task), q_values=True) for task in tasks]
    seen = [env.reset() for env in envs]
    for stage in range(9):
        (scene, *_, info), (other_scene, *_, other_info) = seen
        assert np.array_equal(scene, other_scene) == (stage < 8)
        assert np.array_equal(info["q_values"], other_info["q_values"]) == (stage < 8)
        seen = [env.step(info["optimal_action"]) for env in envs]


@pytest.mark.slow
def test_the_native_vector_env_plays_it_as_single_envs_do():
    native, sync = (
        gym.make_vec(LIVE, 3, mode, task=range(4), clutter=0) for mode in (None, "sync")
    )
    np.testing.assert_equal(native.reset(seed=1), sync.reset(seed=1))
    assert native.single_observation_space.shape == (4, 64, 64)
    for actions in np.random.default_rng(0).integers(5, size=(40, 3)):
        np.testing.assert_equal(native.step(actions), sync.step(actions))


def test_the_suite_has_the_drawn_splits_of_the_games_suite_with_live_flights():
    live, known = load_suite("live-v1"), load_suite("visual-v2")
    assert list(live) == list(known)
    assert live["wild-test"][21] == Task.live(2021, scenery=201, distractors=3, shake=0.25)
    assert gym.make(LIVE).unwrapped.task == live["blank-train"][0]
    assert gym.make(LIVE, split="plain-test", past=0).observation_space.shape == (1, 64, 64)


@pytest.mark.slow
def test_models_of_different_lengths_dont_share_their_values():
    task = Task.live(0)
    for stages in (2, 3):
        model = LiveModel(task.lattice, task.targets[:stages], lose_at=3)
        costs = model.optimal_action_costs(0, model.start)
        expected = expectimax(Motion(), task.start, stages - 1, 1.0, 0.0)
        np.testing.assert_allclose(model.returns(0, model.start, costs), expected)


def test_no_table_of_hindsight_is_exported(tmp_path):
    with pytest.raises(InputError, match="hindsight"):
        export_mdp(states_only(0), tmp_path / "live.npz")


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        (LIVE, {"task": 0, "preview": 1}, "future is hidden"),
        ("DragonflyTrackGame-v0", {"task": Task.live(0)}, "Give preview=0"),
        (LIVE, {"task": [Task.live(0), Task.builtin(0)]}, "needs tasks from Task.live"),
        (LIVE, {"task": Task.live(0).with_targets(Task.live(0).targets)}, "from Task.live"),
        (LIVE, {"task": 0, "model": lambda *given, **rules: None}, "no model="),
        (LIVE, {"task": 0, "difficulty": "hard"}, "difficulty"),
        (LIVE, {"split": "real-train"}, "live-v1 has no split"),
    ],
)
def test_what_would_show_the_future_or_has_no_chain_is_refused(env_id, options, message):
    with pytest.raises(InputError, match=message):
        gym.make(env_id, **options)
