import gymnasium as gym
import numpy as np
import pytest
from quantecon.markov import DiscreteDP

from agents import ExactDP
from dragonfly_env import InputError, export_mdp, labeled_states
from dragonfly_env.wrappers import PixelObservation


def test_labeled_states_are_what_the_env_shows_and_the_planner_knows(make_env):
    env = PixelObservation(make_env(0, 1), append="stage")
    planner, seen = ExactDP(env, discount=0.9), []
    for batch in labeled_states(env, task_index=1, discount=0.9, batch_size=7):
        model = env.unwrapped.scenarios[1].model
        assert 0 < len(batch.states) <= 7
        seen += [(batch.stage, state) for state in batch.states]
        for row, position in enumerate(model.positions[batch.states] if batch.stage < 5 else []):
            start = {"task_index": 1, "stage": batch.stage, "position": position}
            observation, info = env.reset(options=start)
            assert np.array_equal(batch.observations["region"][row], observation["region"])
            assert np.array_equal(batch.q_values[row], planner.q_values(info))
            assert batch.optimal_actions[row] == planner.act(observation, info)
            assert batch.cost_to_go[row] == pytest.approx(
                info["cost"] - 0.9 * 100 * batch.values[row]
            )
    assert seen == [(stage, state) for stage in range(6) for state in model.reachable(stage)]
    assert {batch.task_index for batch in labeled_states(env)} == {0, 1}


def test_the_exported_mdp_solves_to_the_same_values_in_quantecon(random_task, tmp_path):
    env = gym.make("DragonflyTrack-v0", task=random_task, slip=0.2)
    export_mdp(env, tmp_path / "task.npz", discount=0.95)
    with np.load(tmp_path / "task.npz") as file:
        mdp = dict(file)
    states, actions, _ = np.indices(mdp["successors"].shape)
    chances = np.zeros((len(states), 5, len(states)))
    np.add.at(chances, (states, actions, mdp["successors"]), mdp["probabilities"])
    values = np.zeros(len(states))
    for stage in reversed(range(mdp["horizon"])):
        rewards = -np.repeat(mdp["costs"][stage, :, np.newaxis], 5, axis=1)
        values = DiscreteDP(rewards, chances, 0.95).bellman_operator(values)
        np.testing.assert_allclose(mdp["cost_to_go"][stage], -values)
    assert np.flatnonzero(mdp["reachable"][0]).tolist() == [mdp["start"]]
    assert (mdp["version"], mdp["task_key"]) == (1, random_task.key)


def test_a_wrapper_that_is_not_followed_is_refused(make_env, tmp_path):
    clipped = gym.wrappers.ClipReward(make_env(), -1, 0)
    for env in (clipped, gym.wrappers.FrameStackObservation(make_env(), 2)):
        with pytest.raises(InputError, match=type(env).__name__):
            labeled_states(env)
    with pytest.raises(InputError, match="ClipReward"):
        export_mdp(clipped, tmp_path / "task.npz")
