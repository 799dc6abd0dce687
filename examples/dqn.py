"""A DQN on the game's pixels, which logs its exact overestimation while it trains.

Needs PyTorch. Run it with `python examples/dqn.py`, and add `--double` for Double DQN.
"""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import typer
from torch import nn

from agents import diagnose
from dragonfly_env import load_suite

GAME = "DragonflyTrackGame-v0"
NUM_ENVS = 8  # Each step of these envs is followed by one gradient step.
BATCH_SIZE = 32
REPLAY_SIZE = 40_000
LEARNING_RATE = 1e-3
TARGET_PERIOD = 50  # Gradient steps between copies to the target network.


class QNetwork(nn.Module):
    """Maps a batch of scenes, as the env gives them, to five Q-values each."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(6, 16, 4, stride=4), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.ReLU()),
            *(nn.Conv2d(32, 32, 3, stride=2, padding=1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 5)),
        )

    def forward(self, scenes: np.ndarray) -> torch.Tensor:
        return self.layers(torch.as_tensor(scenes).float().div_(64))


def td_targets(
    network: nn.Module, target: nn.Module, batch: list[Any], discount: float, double: bool
) -> torch.Tensor:
    """DQN lets one network choose the next action and value it. Double DQN uses one for each."""
    rewards, ended, following = torch.as_tensor(batch[0]), torch.as_tensor(batch[1]), batch[2]
    with torch.no_grad():
        next_q = target(following)
        best = (network(following) if double else next_q).argmax(dim=1, keepdim=True)
        return rewards + discount * ~ended * next_q.gather(1, best)[:, 0]


def train(
    envs: Any, validation: gym.Env, steps: int, discount: float, double: bool, seed: int
) -> tuple[QNetwork, list[dict[str, float]]]:
    """Return the trained network, and its diagnosis on `validation` at 20 points of training."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    network = QNetwork()
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)

    # The replay buffer has a row for each step of the envs. The next row has the next scenes.
    rounds, rows = steps // NUM_ENVS, REPLAY_SIZE // NUM_ENVS
    scenes = np.zeros((rows, *envs.observation_space.shape), np.uint8)
    actions = np.zeros((rows, NUM_ENVS), np.int64)
    rewards, ended = np.zeros((rows, NUM_ENVS), np.float32), np.zeros((rows, NUM_ENVS), bool)
    scenes[0], _ = envs.reset(seed=seed * NUM_ENVS)

    curve, diagnosis = [], None
    for turn in range(rounds):
        row, progress = turn % rows, turn / rounds
        with torch.no_grad():
            greedy = network(scenes[row]).argmax(dim=1).numpy()
        explores = rng.random(NUM_ENVS) < max(0.05, 1 - 5 * progress)
        actions[row] = np.where(explores, rng.integers(5, size=NUM_ENVS), greedy)
        scenes[(row + 1) % rows], rewards[row], ended[row], _, _ = envs.step(actions[row])

        picked = (row - rng.integers(min(turn + 1, rows - 1), size=BATCH_SIZE)) % rows
        columns = rng.integers(NUM_ENVS, size=BATCH_SIZE)
        at, after = (picked, columns), ((picked + 1) % rows, columns)
        batch = [rewards[at], ended[at], scenes[after]]
        wanted = td_targets(network, target, batch, discount, double)
        given = network(scenes[at]).gather(1, torch.as_tensor(actions[at])[:, None])[:, 0]
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - progress)
        optimizer.zero_grad()
        nn.functional.huber_loss(given, wanted).backward()
        optimizer.step()
        if turn % TARGET_PERIOD == 0:
            target.load_state_dict(network.state_dict())

        if (turn + 1) % max(1, rounds // 20) == 0:
            with torch.no_grad():
                diagnosis = diagnose(validation, network, discount=discount, earlier=diagnosis)
            curve.append({"steps": (turn + 1) * NUM_ENVS, **diagnosis.as_dict()})
            line = "step {steps:>7,}: bias {bias:+.2f}, true value {policy_value:.2f}"
            print(line.format(**curve[-1]), flush=True)
    print(diagnosis)
    return network, curve


def main(
    double: bool = False,
    steps: int = 60_000,
    discount: float = 0.99,
    look: str = "blank",
    seed: int = 0,
) -> tuple[QNetwork, list[dict[str, float]]]:
    """Train on one look of the game, and diagnose the network on 20 of its validation tasks."""
    envs = gym.make_vec(GAME, NUM_ENVS, split=f"{look}-train", autoreset_mode="SameStep")
    validation = gym.make(GAME, task=load_suite("visual-v2")[f"{look}-validation"][:20])
    return train(envs, validation, steps, discount, double, seed)


if __name__ == "__main__":
    typer.run(main)
