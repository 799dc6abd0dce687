"""A plain DQN that trains on built-in tasks 0–199 and is tested on 200–249.

The env's answer key gives two curves that no other visual task can: exact regret, and the error of
the network's Q-values. Needs PyTorch. Run it with `python examples/dqn.py`.
"""

import copy
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import typer
from matplotlib.figure import Figure
from torch import nn

from agents import ExactDP, Lookahead, evaluate

PREVIEW = 3
DISCOUNT = 0.9
NUM_ENVS = 16
BATCH_SIZE = 256


class DQN:
    def __init__(self, inputs: int) -> None:
        self.network = nn.Sequential(
            nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 5)
        )
        self.target = copy.deepcopy(self.network)
        self.optimizer = torch.optim.Adam(self.network.parameters())

    @torch.no_grad()
    def q_values(self, observations: np.ndarray) -> np.ndarray:
        return self.network(torch.as_tensor(observations)).numpy()

    def act(self, observation: np.ndarray, info: dict[str, Any]) -> int:
        return int(self.q_values(observation).argmax())

    def update(self, batch: list[np.ndarray], learning_rate: float) -> None:
        observations, actions, rewards, following, ended = map(torch.as_tensor, batch)
        with torch.no_grad():
            wanted = rewards + DISCOUNT * ~ended * self.target(following).amax(dim=1)
            for slow, fast in zip(self.target.parameters(), self.network.parameters(), strict=True):
                slow.lerp_(fast, 0.01)
        given = self.network(observations).gather(1, actions[:, None])[:, 0]
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.zero_grad()
        nn.functional.huber_loss(given, wanted.float()).backward()
        self.optimizer.step()


def mean_regret(agent: Any, env: Any) -> float:
    indices = range(len(env.unwrapped.scenarios))
    return float(np.mean([evaluate(agent, env, task_index=i).normalized_regret for i in indices]))


def q_error(agent: DQN, env: Any) -> float:
    """The mean absolute error of all five Q-values, along the optimal paths."""
    truth, errors = ExactDP(env, discount=DISCOUNT), []
    for index in range(len(env.unwrapped.scenarios)):
        (observation, info), ended = env.reset(options={"task_index": index}), False
        while not ended:
            errors.append(agent.q_values(observation) - truth.q_values(info))
            observation, _, ended, _, info = env.step(truth.act(observation, info))
    return float(np.abs(errors).mean())


def train(steps: int, train_tasks: range, envs: dict[str, gym.Env]) -> dict[str, list[Any]]:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    vector: Any = gym.make_vec(
        "DragonflyTrack-v0", NUM_ENVS, task=train_tasks, preview=PREVIEW, autoreset_mode="SameStep"
    )
    observations, _ = vector.reset(seed=0)
    agent, rounds = DQN(observations.shape[1]), steps // NUM_ENVS
    replay: list[np.ndarray] = []
    curves: dict[str, list[Any]] = {name: [] for name in envs}
    for turn in range(rounds):
        explores = rng.random(NUM_ENVS) < max(0.05, 1 - 4 * turn / rounds)
        best = agent.q_values(observations).argmax(axis=1)
        actions = np.where(explores, rng.integers(5, size=NUM_ENVS), best)
        following, rewards, ended, _, _ = vector.step(actions)

        transition = observations, actions, rewards, following, ended
        replay = replay or [np.empty((rounds, *part.shape), part.dtype) for part in transition]
        for column, part in zip(replay, transition, strict=True):
            column[turn] = part
        picked = rng.integers(turn + 1, size=BATCH_SIZE), rng.integers(NUM_ENVS, size=BATCH_SIZE)
        agent.update([column[picked] for column in replay], 2e-3 * (1 - turn / rounds))
        observations = following

        if (turn + 1) % max(1, rounds // min(20, 1 + rounds // 50)) == 0:
            for name, env in envs.items():
                point = (turn + 1) * NUM_ENVS, mean_regret(agent, env), q_error(agent, env)
                curves[name].append(point)
                print("{}: step {:,}, regret {:.3f}, Q error {:.2f}".format(name, *point))
    return curves


def main(
    steps: int = 1_000_000,
    train_tasks: int = 200,
    test_tasks: int = 50,
    plot: Path = Path("dqn.png"),
) -> None:
    """Train, and plot regret and Q-value error on the training and the test tasks."""
    tasks = {"train": range(train_tasks), "test": range(200, 200 + test_tasks)}
    envs = {
        name: gym.make("DragonflyTrack-v0", task=t, preview=PREVIEW) for name, t in tasks.items()
    }
    curves = train(steps, tasks["train"], envs)

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    regrets, errors = figure.subplots(1, 2)
    for name, curve in curves.items():
        at, regret, error = zip(*curve, strict=True)
        regrets.plot(at, regret, label=f"DQN, {name} tasks")
        errors.plot(at, error)
    for name, depth, style in [("greedy", 1, ":"), (f"Lookahead({PREVIEW})", PREVIEW, "--")]:
        mark = mean_regret(Lookahead(envs["test"], depth=depth), envs["test"])
        regrets.axhline(mark, color="black", linestyle=style, label=f"{name}, test tasks")
        print(f"{name}: regret {mark:.3f}")
    regrets.set(xlabel="env steps", ylabel="normalized regret", yscale="log")
    errors.set(xlabel="env steps", ylabel="mean |Q − Q*|", yscale="log")
    regrets.legend()
    figure.savefig(plot, dpi=100)


if __name__ == "__main__":
    typer.run(main)
