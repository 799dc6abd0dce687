"""PPO on the game's raw frames, from rewards alone, in one file. Copy it, and change it.

    python examples/ppo.py --look blank --steps 60000 --bfloat16
    python examples/ppo.py --suite live-v1 --look plain --steps 400000
    dragonfly-track bench --suite visual-v2 --train-on wild --agents examples.ppo:PPO

It needs PyTorch, and uses a GPU if there is one. Four things set it apart from a stock PPO:

- The network ends in a spatial softmax, which reduces each frame to one point.
- Its first layer is whitened with statistics of the first observations, so that faint, fine
  detail is learned as quickly as the large shapes of the background.
- It also predicts each action's reward, which teaches the convolutions sooner than returns do.
- Each batch is seen under one of the square's eight symmetries, and it acts on all eight.
"""

import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch
import typer
from torch import Tensor, nn
from torch.nn import functional

from agents.bench import score_policy
from dragonfly_env import load_suite
from dragonfly_env.vector import VectorTrackEnv

NUM_ENVS = 32
ROLLOUT_STEPS = 8
BATCH_SIZE = 64
LEARNING_RATE = 2e-3
DISCOUNT = 0.7
GAE_LAMBDA = 0.5
CLIP_RANGE = 0.2
ENTROPY_WEIGHT = 0.01
REWARD_WEIGHT = 10.0
LIVE_ENTROPY_WEIGHT = 0.02
LIVE_HEAD_EPOCHS = 3


class Network(nn.Module):
    """Reduces scenes to points, and maps those to logits, the value, and the actions' rewards."""

    def __init__(self, frames: int = 6, channels: int = 16, velocities: bool = False) -> None:
        super().__init__()
        self.velocities = velocities
        self.first = nn.Conv2d(2, channels, 4, stride=2)
        self.whitening = nn.Parameter(torch.eye(2 * 4 * 4), requires_grad=False)
        self.detector = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, 1, 1),
        )
        # Each frame's map may favor its middle, and whatever is near the other frames' points.
        self.centering = nn.Parameter(torch.zeros(frames, 1))
        self.linking = nn.Conv2d(frames, frames, 7, padding=3, bias=False)
        nn.init.zeros_(self.linking.weight)
        cells = torch.cartesian_prod(*[(torch.arange(14) - 6.5) / 2] * 2)
        places = torch.cat([cells, cells.square().sum(dim=1, keepdim=True) / 4], dim=1)
        self.places = nn.Parameter(places, requires_grad=False)
        width = frames * 3 + (frames - 1) * 4 * velocities
        self.head = nn.Sequential(nn.Linear(width, 128), nn.GELU(), nn.Linear(128, 128), nn.GELU())
        self.logits, self.value, self.rewards = (nn.Linear(128, size) for size in (5, 1, 5))
        self.logits.weight.data *= 0.01
        nn.init.constant_(self.value.bias, 2.0)
        nn.init.constant_(self.rewards.bias, 0.7)

    def inputs(self, scenes: Tensor) -> Tensor:
        """Each frame beside the mean of its scene's frames: `(n · frames, 2, 60, 60)`."""
        # The clock isn't symmetric, and under a short discount it hardly matters.
        frames = scenes[..., 2:-2, 2:-2].float()
        frames = (frames - frames.mean(dim=(1, 2, 3), keepdim=True)) / 64
        pairs = torch.stack([frames, frames.mean(dim=1, keepdim=True).expand_as(frames)], dim=-1)
        return pairs.flatten(0, 1).permute(0, 3, 1, 2)

    def fit_whitening(self, scenes: Tensor) -> None:
        """Set the ZCA transform of the first layer's patches."""
        patches = functional.unfold(self.inputs(scenes), 4, stride=3).transpose(0, 1).flatten(1)
        variances, axes = torch.linalg.eigh(patches.cov())
        self.whitening.data = axes * (variances + 1e-3 * variances.mean()).rsqrt() @ axes.T

    def locate(self, scenes: Tensor, bfloat16: bool = False) -> Tensor:
        """Each frame's point, and its mean squared distance from the middle: `(n, frames, 3)`."""
        filters = (self.first.weight.flatten(1) @ self.whitening).reshape(self.first.weight.shape)
        inputs = self.inputs(scenes)
        with torch.autocast(scenes.device.type, torch.bfloat16, enabled=bfloat16):
            maps = self.detector(functional.conv2d(inputs, filters, self.first.bias, stride=2))
        # The constant factors set how quickly each part learns.
        maps = 2 * maps.float().reshape(len(scenes), -1, 14 * 14)
        maps = maps - 3 * self.centering * self.places[:, 2]
        maps = maps + 10 * self.linking(maps.softmax(dim=2).unflatten(2, (14, 14))).flatten(2)
        return maps.softmax(dim=2) @ self.places

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        seen = [points]
        if self.velocities:  # A wind-up's step is only two pixels, so it is also shown enlarged.
            steps = points[..., :2].diff(dim=1)
            seen += [2 * steps, (8 * steps).tanh()]
        features = self.head(torch.cat([part.flatten(1) for part in seen], dim=1))
        return self.logits(features), self.value(features)[:, 0], self.rewards(features)


def mirrored(scenes: Tensor, way: int) -> tuple[Tensor, list[int]]:
    """Scenes under symmetry `way`, from 0 to 7, and the action that each action becomes there."""
    left, right, up, down, stay = range(5)
    if way & 1:
        scenes, left, right = scenes.flip(-1), right, left
    if way & 2:
        scenes, up, down = scenes.flip(-2), down, up
    actions = [left, right, up, down]
    if way & 4:
        scenes, actions = scenes.transpose(-1, -2), [action ^ 2 for action in actions]
    return scenes, [*actions, stay]


class PPO:
    """Proximal policy optimization (Schulman et al., 2017) on copies of `env`.

    Args:
        epochs: the number of passes over each rollout.
        channels: the width of the convolutions.
        bfloat16: compute them in bfloat16, which is quicker on GPUs and on recent CPUs. A CPU
            without AVX-512 keeps float32, because bfloat16 takes nine times as long there.
        live: suit the live game, where a good hedge gains little and is slow to learn. The head
            also sees each step between the points, explores more, and trains for more epochs on
            points that are already computed. Returns ignore a flight's end, which it can't see.
    """

    given = "{observation} and rewards: no model"
    representations = ("scene",)

    def __init__(
        self,
        env: gym.Env,
        seed: int = 0,
        *,
        epochs: int = 1,
        channels: int = 16,
        bfloat16: bool = False,
        live: bool = False,
    ) -> None:
        torch.manual_seed(seed)
        self.seed, self.epochs, self.live = seed, epochs, live
        self.envs = VectorTrackEnv(env, num_envs=NUM_ENVS, autoreset_mode="SameStep")
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
        self.bfloat16 = bfloat16 and (self.device.type == "cuda" or has_avx512)
        self.network = Network(env.observation_space.shape[0], channels, velocities=live)
        self.network.to(self.device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.Adam(self.network.parameters(), eps=1e-5, fused=True)

    def see(self, scenes: Tensor) -> tuple[Tensor, list[int]]:
        """The scenes' points under a random symmetry, and the actions' order there."""
        scenes, order = mirrored(scenes, int(torch.randint(8, ())))
        return self.network.locate(scenes, self.bfloat16), order

    def outputs(self, points: Tensor, order: list[int]) -> tuple[Tensor, Tensor, Tensor]:
        """Log-probabilities, values and rewards, with the actions in the env's order."""
        logits, values, rewards = self.network(points)
        return logits[:, order].log_softmax(dim=1), values, rewards[:, order]

    def learn(self, steps: int, progress: Callable[[int], None] = lambda steps: None) -> "PPO":
        scenes = self.tensor(self.envs.reset(seed=self.seed * NUM_ENVS)[0])
        self.network.fit_whitening(torch.cat([mirrored(scenes, way)[0] for way in range(8)]))
        rounds = steps // (NUM_ENVS * ROLLOUT_STEPS)
        for done in range(rounds):
            self.optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 - 2 * done / rounds)
            rollout, scenes = self.collect(scenes)
            for _ in range(self.epochs):
                self.train_on(*rollout)
            progress((done + 1) * NUM_ENVS * ROLLOUT_STEPS)
        return self

    def train_on(self, scenes: Tensor, *columns: Tensor) -> None:
        """Make one pass over a rollout, and in the live game a few more for the head alone."""
        batches = []
        for rows in torch.randperm(len(scenes), device=self.device).split(BATCH_SIZE):
            (points, order), batch = self.see(scenes[rows]), [column[rows] for column in columns]
            self.update(points, order, *batch)
            batches.append((points.detach(), order, batch))
        for points, order, batch in batches * LIVE_HEAD_EPOCHS * self.live:
            self.update(points, order, *batch)

    @torch.no_grad()
    def collect(self, scenes: Tensor) -> tuple[list[Tensor], Tensor]:
        """Play a few steps in each env. Returns the rollout's columns, and the next scenes."""
        steps = []
        for _ in range(ROLLOUT_STEPS):
            log_probabilities, values, _ = self.outputs(*self.see(scenes))
            actions = torch.multinomial(log_probabilities.exp(), 1)
            following, rewards, terminated, _, _ = self.envs.step(actions[:, 0].cpu().numpy())
            goes_on = rewards > 0 if self.live else ~terminated  # Only a loss has no reward.
            outcome = self.tensor(rewards).float(), self.tensor(goes_on)
            steps.append((scenes, actions, log_probabilities.gather(1, actions), values, *outcome))
            scenes = self.tensor(following)
        seen, actions, chosen, values, rewards, goes_on = map(torch.stack, zip(*steps, strict=True))

        # The λ-return, which is the value plus the generalized advantage estimate.
        returns, later = torch.empty_like(values), self.outputs(*self.see(scenes))[1]
        for step in reversed(range(ROLLOUT_STEPS)):
            returns[step] = rewards[step] + DISCOUNT * goes_on[step] * later
            later = values[step].lerp(returns[step], GAE_LAMBDA)
        advantages = returns - values
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        columns = seen, actions, chosen, advantages, returns, rewards
        return [column.flatten(0, 1) for column in columns], scenes

    def update(self, points: Tensor, order: list[int], *batch: Tensor) -> None:
        actions, chosen, advantages, returns, rewards = batch
        log_probabilities, values, predicted = self.outputs(points, order)
        ratios = (log_probabilities.gather(1, actions) - chosen)[:, 0].exp()
        clipped = ratios.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE)
        entropy = -(log_probabilities.exp() * log_probabilities).sum(dim=1).mean()
        loss = (
            -torch.minimum(ratios * advantages, clipped * advantages).mean()
            + functional.mse_loss(values, returns)
            + REWARD_WEIGHT * functional.mse_loss(predicted.gather(1, actions)[:, 0], rewards)
            - (LIVE_ENTROPY_WEIGHT if self.live else ENTROPY_WEIGHT) * entropy
        )
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self.optimizer.step()

    @torch.no_grad()
    def act(self, observation: Any, info: Any = None) -> int:
        views, actions = zip(
            *(mirrored(self.tensor(observation), w) for w in range(8)), strict=True
        )
        points = self.network.locate(torch.stack(views), self.bfloat16)
        probabilities = self.network(points)[0].softmax(dim=1)
        return int(probabilities.gather(1, self.tensor(actions)).sum(dim=0).argmax())

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self.device)


def main(
    look: str = "blank",
    steps: int = 60_000,
    seed: int = 0,
    bfloat16: bool = False,
    suite: str = "visual-v2",
) -> None:
    """Train on a look's training split, and score the agent on its validation split."""
    splits = load_suite(suite)
    env = gym.make(splits.env_id, split=f"{look}-train")
    agent = PPO(env, seed, bfloat16=bfloat16, live=suite == "live-v1").learn(steps)
    print(f"Trained in {time.process_time():.0f} CPU seconds.")
    print(score_policy(agent, splits, splits=[f"{look}-validation"]))


if __name__ == "__main__":
    typer.run(main)
