import gymnasium as gym
import numpy as np
import pytest

from agents import NeuroDP, evaluate
from dragonfly_env import InputError
from dragonfly_env.wrappers import FeatureObservation, NoiseObservation


@pytest.fixture
def env(make_env):
    return NoiseObservation(make_env(0, 1, 2, 3, stages=8), size=240)


def regrets(agent, env, indices=range(4)):
    return [evaluate(agent, env, task_index=index).regret for index in indices]


def test_tasks_learned_in_turn_are_forgotten_and_tasks_learned_jointly_are_not(env):
    in_turn = regrets(NeuroDP(env).learn([0, 1, 2, 3]), env)
    assert in_turn[3] == 0
    assert sum(in_turn) > 0
    assert regrets(NeuroDP(env).learn(), env) == [0] * 4
    assert regrets(NeuroDP(env).learn([0, 2], jointly=True), env, [0, 2]) == [0] * 2


@pytest.mark.parametrize("solver", ["incremental", "direct"])
def test_each_task_goes_on_from_the_last_ones_weights(env, solver):
    agent = NeuroDP(env, solver=solver).learn([0])
    before = agent.weights[4].copy()
    agent.learn([1])
    # The change is the least one that fits the new task: it lies along that task's features.
    scenario = env.unwrapped.scenarios[1]
    features = env.source.batch(scenario, 4, scenario.model.reachable(4))
    change = agent.weights[4] - before
    along = np.linalg.pinv(features.astype(float)) @ features @ change
    np.testing.assert_allclose(along, change, atol=1e-6)
    assert np.array_equal(agent.weights, NeuroDP(env, solver=solver).learn([0, 1]).weights)


def test_a_task_is_learned_with_no_look_at_another(make_env):
    seen = []
    env = FeatureObservation(
        make_env(0, 1), lambda r: seen.append(len(r)) or r.reshape(-1, 100) - 0.5, cache_bytes=0
    )
    agent = NeuroDP(env).learn([0])
    seen.clear()
    agent.learn([1])
    assert sum(seen) == sum(fit.samples for fit in agent.fits)


@pytest.mark.parametrize("layout", ["scattered", "contiguous"])
@pytest.mark.parametrize("key", ["position", "features"])
def test_a_new_task_leaves_the_others_weights_bit_for_bit(env, layout, key):
    agent = NeuroDP(env, partitions=4, partition_layout=layout, partition_key=key).learn([0, 1, 2])
    weights, offsets = agent.weights.copy(), agent.offsets.copy()
    agent.learn([3])
    share = agent.partition_of(3)
    changed = np.flatnonzero((agent.weights != weights).any(axis=0))
    assert changed.tolist() == agent.partitions.columns(share).tolist()
    assert not weights[:, changed].any()
    assert (np.ptp(changed) == 59) == (layout == "contiguous")
    assert np.flatnonzero((agent.offsets != offsets).any(axis=0)).tolist() == [share]
    assert regrets(agent, env) == [0] * 4


def test_tasks_with_one_key_are_kept_apart_and_listed(make_task):
    task = make_task()
    twin = task.with_targets([task.targets[0], *task.targets[:0:-1]])
    env = NoiseObservation(gym.make("DragonflyTrack-v0", task=[task, twin]), size=400)
    agent = NeuroDP(env, partitions=8).learn()
    assert agent.partitions.collisions == {twin.key: agent.partition_of(0)}
    assert agent.partition_of(1) == (agent.partition_of(0) + 1) % 8
    assert regrets(agent, env, [0, 1]) == [0, 0]


def test_running_out_of_shares_is_refused_and_loses_nothing(env):
    agent = NeuroDP(env, partitions=2).learn([0])
    weights = agent.weights.copy()
    with pytest.raises(InputError, match=r"all 2 partitions are taken.*task 2"):
        agent.learn([1, 2])
    assert np.array_equal(agent.weights, weights)
    assert len(agent.partitions.owners) == 1
    with pytest.raises(InputError, match="more than the 240 features"):
        NeuroDP(env, partitions=241)


def test_tasks_may_share_a_partition_on_purpose(env):
    agent = NeuroDP(env, partitions=2).learn([0, 1, 2], jointly=True, partition=1).learn([3])
    assert [agent.partition_of(index) for index in range(4)] == [1, 1, 1, 0]
    assert regrets(agent, env) == [0] * 4


def test_a_saved_agent_can_be_taught_more_and_longer_tasks(env, make_env, tmp_path):
    NeuroDP(env, partitions=4).learn([0, 1]).save(tmp_path / "agent.npz")
    more = NoiseObservation(make_env(8, 9, stages=11), size=240)
    NeuroDP.load(tmp_path / "agent.npz", more).learn().save(tmp_path / "agent.npz")
    for each in (env, more):
        assert regrets(NeuroDP.load(tmp_path / "agent.npz", each), each, [0, 1]) == [0, 0]
