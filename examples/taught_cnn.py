"""Teach a small CNN the true Q-values of scenes, then let it play new tasks from pictures alone.

It trains on the tasks of the suite's `plain-train`, and plays those of `plain-test`: 100 flights
over 20 riverbanks, none of which it has seen. It needs PyTorch.

    python examples/taught_cnn.py
    dragonfly-track bench --suite examples.visual_v1:VisualV1 \
        --agents examples.taught_cnn:TaughtCNN
"""

import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import typer
from rich.progress import track
from scipy.stats import trim_mean
from torch import nn
from torch.nn import functional

from agents import evaluate
from dragonfly_env import load_suite
from dragonfly_env.codes import motion
from dragonfly_env.features import observer_of

LABELED_STATES = 200_000
BATCH_SIZE = 48


class Network(nn.Module):
    """A convolution finds the target in each frame, and an MLP reads the six findings."""

    learning_rate = 5e-3
    states_per_stage = 3
    # The outputs are this many times each action's advantage, in the env's reward units.
    sharpness = 6.0

    def __init__(self) -> None:
        super().__init__()
        self.detector = nn.Conv2d(1, 16, kernel_size=8, stride=4, padding=2)
        self.detector.to(memory_format=torch.channels_last)
        # For each of 16×16 cells: how much it looks like the target, and four numbers about it.
        self.describer = nn.Linear(16, 1 + 4)
        self.describer.weight.data[0] += 0.1  # At first, any strong response attracts attention.
        # Two of those numbers are corrections to the cell's own position, in regions.
        across = (torch.arange(16) - 7.5) / 2
        self.cells = functional.pad(torch.cartesian_prod(across, across), (0, 2))
        self.head = nn.Sequential(
            nn.Linear(6 * 4, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 5)
        )

    def forward(self, scenes: torch.Tensor) -> torch.Tensor:
        responses = self.detector(scenes.reshape(-1, 1, 64, 64)).relu_().permute(0, 2, 3, 1)
        cells = self.describer(responses).reshape(len(scenes), 6, 256, -1)
        return self.read(cells[..., 0].softmax(dim=2), cells[..., 1:])

    def read(self, attention: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        findings = attention @ self.cells + 0.3 * (attention[..., None] * numbers).sum(dim=2)
        return self.sharpness * self.head(findings.flatten(1))


class CrowdNetwork(Network):
    """Among distractors, a mean position says too little, so convolutions read the whole maps."""

    learning_rate, states_per_stage, sharpness = 3e-3, 6, 3.0

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Sequential(
            *(nn.Conv2d(6 * 4, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, 1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(512, 256), nn.LayerNorm(256), nn.ReLU(), nn.Linear(256, 5)),
        ).to(memory_format=torch.channels_last)

    def read(self, attention: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        maps = (16 * attention[..., None] * numbers).transpose(1, 2)
        return self.head(maps.reshape(len(maps), 16, 16, -1).permute(0, 3, 1, 2))


def mirrored(scenes: torch.Tensor, way: int) -> tuple[torch.Tensor, np.ndarray]:
    """The scenes under one of a square's 8 symmetries, and what each action there means here."""
    actions = np.arange(5)
    if way & 1:
        scenes, actions = scenes.flip(3), actions[[1, 0, 2, 3, 4]]
    if way & 2:
        scenes, actions = scenes.flip(2), actions[[0, 1, 3, 2, 4]]
    if way & 4:
        scenes, actions = scenes.transpose(2, 3), actions[[2, 3, 0, 1, 4]]
    return scenes, actions


class TaughtCNN:
    """Learns from the true Q-values of the env's tasks, and acts on the observation alone.

    Args:
        batches: the number of gradient steps.
        register: align the frames first, as a swaying camera needs.
        crowd: use the network that copes with distractors.
    """

    # What `bench` reads.
    representations = ("scene",)
    given = "the scene; in training, true Q-values"
    depends_on_state_only = True

    def __init__(
        self,
        env: gym.Env,
        seed: int = 0,
        batches: int = 5000,
        register: bool = False,
        crowd: bool = False,
    ) -> None:
        torch.manual_seed(seed)
        self.env, self.batches, self.register = env, batches, register
        self.rng = np.random.default_rng(seed)
        self.network = CrowdNetwork() if crowd else Network()

    def learn(self) -> "TaughtCNN":
        places, all_regrets = self.label()
        sharpness = self.network.sharpness
        optimizer = torch.optim.AdamW(self.network.parameters(), betas=(0.9, 0.99), fused=True)
        for step in track(
            range(self.batches), "Training", transient=True, disable=not sys.stdout.isatty()
        ):
            chosen = self.rng.integers(len(places), size=BATCH_SIZE)
            scenes = observer_of(self.env).gather([places[index] for index in chosen])
            inputs, actions = mirrored(self.prepare(scenes), step % 8)
            outputs, regrets = self.network(inputs), all_regrets[chosen][:, actions]

            # Choose the right action, and get the gaps between the good actions' values right.
            loss = functional.cross_entropy(outputs, (-sharpness * regrets).softmax(dim=1))
            errors, weights = outputs / sharpness + regrets, 1 / (1 + regrets)
            shared = (errors * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
            gaps = functional.smooth_l1_loss(
                errors, shared.expand_as(errors), reduction="none", beta=0.3
            )
            loss = loss + (weights * gaps).mean()

            schedule = min(1, (step + 1) / 50, 1.5 * (1 - step / self.batches))
            optimizer.param_groups[0]["lr"] = self.network.learning_rate * schedule
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
            optimizer.step()
        return self

    @torch.no_grad()
    def act(self, observation: np.ndarray, info: Any = None) -> int:
        """The action that is best on average over the scene's 8 mirror images."""
        scene = self.prepare(observation[np.newaxis])
        views, meanings = zip(*(mirrored(scene, way) for way in range(8)), strict=True)
        outputs = self.network(torch.cat(views))
        return int(np.bincount(np.ravel(meanings), outputs.numpy().ravel()).argmax())

    def label(self) -> tuple[list[Any], torch.Tensor]:
        """States that good play is likely to meet, and the true regret of each action in them."""
        scenarios = list(self.env.unwrapped.scenarios)
        stages = [(each, stage) for each in scenarios for stage in range(each.model.horizon - 1)]
        count = max(1, min(self.network.states_per_stage, LABELED_STATES // len(stages)))
        places, regrets = [], []
        for scenario, stage in stages:
            model = scenario.model
            values = model.optimal_values(stage) / model.cost_unit
            ranks = (values - values.min() + 0.5) * self.rng.lognormal(size=len(values))
            states = ranks.argsort()[:count]
            costs = model.optimal_action_costs(stage, states) / model.cost_unit
            places += [(scenario, stage, state) for state in states.tolist()]
            regrets.append(costs - costs.min(axis=1, keepdims=True))
        return places, torch.tensor(np.concatenate(regrets), dtype=torch.float32)

    def prepare(self, scenes: np.ndarray) -> torch.Tensor:
        """Keep what moves, at a standard contrast. On raw frames the network learns far less."""
        moving = torch.from_numpy(motion.remove_shared(scenes, register=self.register))
        spread = torch.linalg.vector_norm(moving, dim=(1, 2, 3), keepdim=True) / 64
        return moving.div_(spread + 1e-3)


def train_and_score(train: list[Any], test: list[Any], batches: int, seed: int = 0) -> np.ndarray:
    """Each test task's cost over its optimum."""
    train_env, test_env = (
        gym.make("DragonflyTrackScene-v0", task=tasks).prepare() for tasks in (train, test)
    )
    agent = TaughtCNN(train_env, seed, batches).learn()
    results = [evaluate(agent, test_env, task_index=index) for index in range(len(test))]
    return np.array([result.cost / result.optimal_cost for result in results])


def main(batches: int = 5000, seed: int = 0, split: str = "plain-test") -> None:
    start, suite = time.perf_counter(), load_suite()
    ratios = train_and_score(suite["plain-train"], suite[split], batches, seed)
    print(
        f"Cost over the optimum on {len(ratios)} unseen tasks: {trim_mean(ratios, 0.25):.3f} "
        f"(interquartile mean), {ratios.mean():.3f} (mean). {time.perf_counter() - start:.0f} s."
    )


if __name__ == "__main__":
    typer.run(main)
