"""What memory is worth in the live game: python -m benchmarks.memory

On the blank look with `past=0`, it trains PPO with and without an LSTM, on one small network.
Beside them it scores tables that are fitted to the answer key, and are told the target's offset in
the last few frames. Each table is a lower bound on the best score with that much memory.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import typer
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from agents import Planner
from agents.bench import score_policy
from agents.sb3.agent import NativeVecEnv
from dragonfly_env.suite.suite import LiveSuite

SETTINGS: dict[str, Any] = {
    "n_steps": 16,
    "batch_size": 256,
    "n_epochs": 4,
    "gamma": 0.7,
    "gae_lambda": 0.6,
    "ent_coef": 0.02,
    "learning_rate": lambda remaining: 3e-3 * remaining,
}
NUM_ENVS = 64


class NoPast(LiveSuite):
    """`live-v1` with only the present frame."""

    name = "live-v1-no-past"
    observation = {**LiveSuite.observation, "past": 0}  # noqa: RUF012


class Point(BaseFeaturesExtractor):
    """Reduces a frame to one point by a spatial softmax, and spreads that over 64 features."""

    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, 64)
        self.sharpness = nn.Parameter(torch.tensor(3.0))
        self.places: torch.Tensor
        self.register_buffer("places", torch.cartesian_prod(*[(torch.arange(30) - 14.5) / 4] * 2))
        self.layers = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        cells = nn.functional.avg_pool2d(frames[..., 2:-2, 2:-2], 2).flatten(1)
        return self.layers((self.sharpness * (cells + 1e-3).log()).softmax(dim=1) @ self.places)


class Table(Planner):
    """Looks up the target's offsets from the tracker, in this frame and in `past` earlier ones."""

    def __init__(self, env: gym.Env, past: int) -> None:
        super().__init__(env)
        self.past = past
        self.totals: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(5))

    def fit(self, flights: range, rounds: int = 3) -> "Table":
        """Add up the true costs of each action in the states that it visits, as DAgger does."""
        env: Any = gym.make("DragonflyTrack-v0", task=flights, live=True, preview=0, lose_at=3)
        for _ in range(rounds):
            for scenario in env.unwrapped.scenarios:
                model, state = scenario.model, scenario.model.start
                for stage in range(model.horizon - 1):
                    costs = self.totals[self._seen(scenario, stage, state)]
                    costs += model.optimal_action_costs(stage, state)
                    state = model.successors[state, model.best_actions(costs), 0]
                    if model.is_lost(stage + 1, state):
                        break
        return self

    def action_costs(self, scenario: Any, stage: int, states: np.ndarray) -> np.ndarray:
        # What it has never seen, it meets by heading for the target.
        unseen = scenario.model.cost(stage, scenario.model.successors[states])
        rows = [self._seen(scenario, stage, state) for state in states]
        return np.array(
            [self.totals.get(row, own[:, 0]) for row, own in zip(rows, unseen, strict=True)]
        )

    def _seen(self, scenario: Any, stage: int, state: int) -> bytes:
        stages = np.arange(stage - self.past, stage + 1).clip(0)
        return (scenario.task.targets[stages] - scenario.centers[state]).tobytes()


def train(recurrent: bool, steps: int, seed: int) -> Any:
    """PPO, with an LSTM of 64 units after the features or with none."""
    env = NativeVecEnv(gym.make("DragonflyTrackLive-v0", past=0), NUM_ENVS)
    network: dict[str, Any] = {"features_extractor_class": Point, "net_arch": [64, 64]}
    kind, policy = (RecurrentPPO, "CnnLstmPolicy") if recurrent else (PPO, "CnnPolicy")
    network |= {"lstm_hidden_size": 64} if recurrent else {}
    return kind(policy, env, policy_kwargs=network, seed=seed, device="cpu", **SETTINGS).learn(
        steps
    )


def main(
    steps: int = 200_000, seeds: int = 3, flights: int = 3000, split: str = "blank-test"
) -> None:
    """Print each agent's score, with its interval over tasks and seeds."""
    torch.set_num_threads(1)
    suite = NoPast()
    env = gym.make(suite.env_id, task=suite[split], **suite.observation)
    for past in range(4):
        table = Table(env, past).fit(range(10_000, 10_000 + flights))
        print(
            f"a table of {past} past frames:",
            score_policy(table, suite, splits=[split]).scores[split],
            flush=True,
        )
    for name, recurrent in ("PPO", False), ("RecurrentPPO", True):
        models = [train(recurrent, steps, seed) for seed in range(seeds)]
        print(f"{name}:", score_policy(models, suite, splits=[split]).scores[split], flush=True)


if __name__ == "__main__":
    typer.run(main)
