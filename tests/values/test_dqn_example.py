import gymnasium as gym
import pytest
import torch

from agents import policy_values
from examples import dqn


@pytest.mark.slow
@pytest.mark.usefixtures("one_thread")
def test_the_dqn_learns_from_pixels():
    envs = gym.make_vec(dqn.GAME, dqn.NUM_ENVS, task=range(8), clutter=0, autoreset_mode="SameStep")
    unseen = gym.make(dqn.GAME, task=1000, clutter=0)
    _, curve = dqn.train(envs, unseen, steps=1280, discount=0.7, double=True, seed=0)
    still = policy_values(unseen, lambda scenes: [4] * len(scenes), discount=0.7)
    assert curve[-1]["policy_value"] > (still.value + curve[-1]["optimal_value"]) / 2


def test_double_dqn_values_the_online_networks_choice():
    online, target = (lambda _, q=q: torch.tensor([q, q]) for q in ([1.0, 0.0], [2.0, 6.0]))
    batch = [[1.0, 1.0], [False, True], None]
    assert dqn.td_targets(online, target, batch, 0.5, double=False).tolist() == [4, 1]
    assert dqn.td_targets(online, target, batch, 0.5, double=True).tolist() == [2, 1]
