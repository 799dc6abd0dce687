import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from dragonfly_env import InputError
from dragonfly_env.answer_key import q_values
from dragonfly_env.wrappers import RegretInfo, VectorRegretInfo


@pytest.fixture
def tasks(make_task):
    return [make_task(1, stages=4), make_task(2, stages=3, region_size=7)]


def best_returns(env, info, discount):
    """Play every sequence of actions to the end, and keep the best for each first action."""
    start = {name: info[name] for name in ("task_index", "stage", "position")}
    steps = env.scenario_at(info["task_index"]).model.horizon - 1 - info["stage"]
    best = np.full(5, -np.inf if steps else 0)
    for plan in itertools.product(range(5), repeat=steps) if steps else ():
        env.reset(options=start)
        total = sum(discount**i * env.step(action)[1] for i, action in enumerate(plan))
        best[plan[0]] = max(best[plan[0]], total)
    return best


@pytest.mark.parametrize(("mode", "discount"), [("vector_entry_point", 1), ("sync", 0.7)])
def test_a_replay_batch_gets_the_best_returns_that_search_finds(tasks, mode, discount):
    envs = gym.make_vec("DragonflyTrack-v0", 3, mode, task=tasks)
    infos = [envs.reset(seed=0)[1], *(envs.step([i, 1, 3])[4] for i in range(4))]
    batch = {name: np.stack([info[name] for info in infos]) for name in infos[0]}
    assert set(batch["task_index"].ravel()) == {0, 1}
    values = q_values(envs, batch, discount=discount)
    assert np.array_equal(q_values(envs, infos[2], discount=discount), values[2])

    env = gym.make("DragonflyTrack-v0", task=tasks).unwrapped
    singles = [{name: batch[name][at] for name in batch} for at in np.ndindex(5, 3)]
    expected = [best_returns(env, info, discount) for info in singles]
    np.testing.assert_allclose(values.reshape(15, 5), expected)
    np.testing.assert_allclose(q_values(env, singles, discount=discount), expected)
    np.testing.assert_allclose(q_values(env, singles[0], discount=discount), expected[0])


def test_envs_that_an_info_leaves_out_are_nan(tasks):
    envs = gym.make_vec("DragonflyTrack-v0", 2, task=tasks)
    envs.reset(seed=0)
    _, info = envs.reset(options={"reset_mask": np.array([False, True])})
    assert np.isnan(q_values(envs, info)).tolist() == [[True] * 5, [False] * 5]
    assert q_values(envs, {"task_index": [], "stage": [], "state": []}).shape == (0, 5)


def test_the_chase_with_no_horizon_satisfies_bellmans_equation():
    env = gym.make("DragonflyChase-v0", size=2, horizon=None)
    model, states = env.unwrapped.model, np.arange(27)
    batch = {"task_index": 0 * states, "stage": 1000 * states, "state": states.astype("f4")}
    values = q_values(env, batch, discount=0.9)
    entering = (0.9 * values.max(axis=1) - model.cost(0, states))[model.successors]
    np.testing.assert_allclose(values, (model.probabilities * entering).sum(axis=-1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task_index": -1}, "task_index must be from 0 to 1"),
        ({"stage": 4}, "stage must be from 0 to 3"),
        ({"state": -1}, "state must be from 0"),
        ({"state": 0.5}, "whole numbers"),
        ({"state": [0, 1]}, "shape"),
        ({"task_index": 1}, "task_key is not that of the env's task 1"),
    ],
)
def test_states_that_the_env_lacks_are_refused(tasks, change, message):
    env = gym.make("DragonflyTrack-v0", task=tasks)
    _, info = env.reset(options={"task_index": 0})
    with pytest.raises(InputError, match=message):
        q_values(env, info | change)
    with pytest.raises(InputError, match="info must hold"):
        q_values(env, {})


def test_a_wrapper_that_changes_rewards_is_refused(tasks):
    vector, clip = gym.wrappers.vector, partial(gym.wrappers.ClipReward, min_reward=-1)
    make, make_vec = (partial(f, "DragonflyTrack-v0", task=tasks) for f in (gym.make, gym.make_vec))
    for env in (
        gym.wrappers.FrameStackObservation(clip(make()), 2),
        make_vec(2, "sync", wrappers=[clip]),
        vector.RecordEpisodeStatistics(vector.ClipReward(make_vec(2), -1)),
        vector.NormalizeReward(make_vec(2)),
    ):
        with pytest.raises(InputError, match=r"Reward may change .* env\.unwrapped"):
            q_values(env, env.reset()[1])
    with pytest.raises(InputError, match="ClipReward"):
        RegretInfo(clip(make()), q_values=True)
    with pytest.raises(InputError, match="ClipReward"):
        VectorRegretInfo(vector.ClipReward(make_vec(2), -1), q_values=True)


@pytest.mark.parametrize("rules", [{"slip": 0.3}, {"lose_at": 9}, {"distance": "absolute"}])
def test_an_info_from_other_rules_is_refused(tasks, rules):
    for make in (gym.make, partial(gym.make_vec, num_envs=2)):
        other = make("DragonflyTrack-v0", task=tasks, **rules)
        with pytest.raises(InputError, match="other rules"):
            q_values(make("DragonflyTrack-v0", task=tasks), other.reset(seed=0)[1])


@pytest.mark.slow
def test_an_info_in_jax_arrays_of_32_bits_gives_the_same_values(tasks):
    jnp = pytest.importorskip("jax.numpy")
    for env, convert in (
        (gym.make("DragonflyTrack-v0", task=tasks), gym.wrappers.ArrayConversion),
        (gym.make_vec("DragonflyTrack-v0", 2, task=tasks), gym.wrappers.vector.ArrayConversion),
    ):
        _, info = convert(env, np, jnp).reset(seed=0)
        assert info["task_key"].dtype == jnp.int32
        assert np.array_equal(q_values(env, info), q_values(env, env.reset(seed=0)[1]))
        with pytest.raises(InputError, match="task_key"):
            q_values(env, info | {"task_key": info["task_key"] + 1})


def test_a_wrapper_that_changes_only_observations_leaves_them_true(tasks):
    envs = gym.make_vec("DragonflyTrack-v0", 2, task=tasks)
    _, info = envs.reset(seed=0)
    scaled = gym.wrappers.vector.NormalizeObservation(envs)
    assert np.array_equal(q_values(scaled, info), q_values(envs, info))
