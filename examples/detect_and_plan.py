"""Learn to detect the target, follow it with a Bayes filter, and plan on where it seems to go.

Real footage has faint targets, clutter and a moving camera, and there is too little of it to learn
a policy from. So this agent learns only to see, from the targets' true positions. It knows the
env's moves and cost, plays from pictures alone, and needs PyTorch.

    dragonfly-track bench --suite visual-v2 --data DIR --train-on real \
        --agents examples.detect_and_plan:DetectAndPlan
"""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from scipy import ndimage
from scipy.stats import norm
from torch import nn
from torch.nn import functional

from dragonfly_env import InputError
from dragonfly_env.codes import motion
from dragonfly_env.features import observer_of

# Positions are (x, y), in regions, from the tracker.
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)])
FRAMES, VIEW = 6, 8
CELLS_A_REGION = 4
CELLS = VIEW * CELLS_A_REGION  # The side of the detector's map, which covers the scene.
SCENES_A_BATCH = 16


def cell_centers(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5 - count / 2) / CELLS_A_REGION


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, 2 + stride, stride, padding=1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Detector(nn.Module):
    """A small U-Net. It gives each cell the log odds that the target is there, not out of view."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(convolution(3, 16, 2), convolution(16, 16))
        self.coarse = nn.Sequential(
            convolution(16, 32, 2), convolution(32, 32), convolution(32, 32), nn.Conv2d(32, 16, 1)
        )
        self.joined = nn.Sequential(convolution(16, 8), nn.Conv2d(8, 1, 1))
        self.to(memory_format=torch.channels_last)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        fine = self.fine(frames.contiguous(memory_format=torch.channels_last))
        return self.joined(fine + functional.interpolate(self.coarse(fine), scale_factor=2))[:, 0]


def prepare(scenes: np.ndarray) -> torch.Tensor:
    """Three channels for each frame: its local contrast, what moves in it, and where it has pixels.

    `scenes` has gray levels from 0 to 1, and is 0 beyond the video's edges.
    """
    frames = torch.from_numpy(scenes)
    inside = (frames > 0).float()
    sums, counts = (
        functional.avg_pool2d(functional.avg_pool2d(each, 4), 5, 1, 2) for each in (frames, inside)
    )
    means = functional.interpolate(sums / (counts + 1e-6), scale_factor=4, mode="bilinear")
    moving = torch.from_numpy(motion.remove_shared(scenes, register=True))
    # The arcsinh keeps a faint target from being drowned by a strong edge.
    return torch.stack([(50 * (frames - means) * inside).asinh(), (50 * moving).asinh(), inside], 2)


class TargetFilter:
    """A belief about the target's position, on a grid that reaches beyond the scene.

    The target makes a random walk, whose steps have a standard deviation of `speed` regions.
    """

    def __init__(self, speed: float) -> None:
        self.centers = cell_centers(2 * CELLS)
        gaps = self.centers[:, None] - self.centers
        self.step, self.leap = (
            norm.pdf(gaps, scale=scale) / CELLS_A_REGION for scale in (speed, 3 * speed)
        )
        # An episode starts with the tracker on the target.
        start = norm.pdf(self.centers, scale=0.3)
        self.belief = np.outer(start, start)

    def follow(self, move: np.ndarray) -> None:
        """Keep the grid centered on the tracker, which has made this move."""
        self.belief = ndimage.shift(self.belief, -CELLS_A_REGION * move[::-1], order=0)

    def advance(self, log_odds: np.ndarray) -> np.ndarray:
        """Take the detector's maps of the coming frames, and return the target's position in each.

        The belief moves on by one frame. The positions are means under the forward-backward
        algorithm, so each rests on all the maps.
        """
        # Out of view, the odds are those of a detector that knows nothing.
        margins = [(0, 0), (CELLS // 2, CELLS // 2), (CELLS // 2, CELLS // 2)]
        evidence = np.pad(np.exp(log_odds), margins, constant_values=1 / CELLS**2)
        beliefs = []
        for odds in evidence:
            belief = self.spread(beliefs[-1] if beliefs else self.belief) * odds
            beliefs.append(belief / belief.sum())
        self.belief, later, positions = beliefs[0], 1, []
        for belief, odds in zip(beliefs[::-1], evidence[::-1], strict=True):
            smoothed = belief * later / (belief * later).sum()
            positions.append([smoothed.sum(axis=axis) @ self.centers for axis in (0, 1)])
            later = self.spread(odds * later)
            later /= later.max()
        return np.array(positions[::-1])

    def spread(self, belief: np.ndarray) -> np.ndarray:
        # A rare leap, and a floor, let it recover from a cut or a false detection.
        return 0.97 * self.step @ belief @ self.step + 0.03 * self.leap @ belief @ self.leap + 1e-12


def best_action(targets: np.ndarray) -> int:
    """The first move of the cheapest path past these targets, by dynamic programming."""
    reach = len(targets)
    points, values = np.mgrid[-reach : reach + 1, -reach : reach + 1], 0
    for target in targets[::-1]:
        values = values + ((points - target[:, None, None]) ** 2).sum(axis=0)
        # Rolling wraps around at the edges, but no path from the center goes past them.
        costs = np.array([np.roll(values, -move, (0, 1)) for move in MOVES])
        values = costs.min(axis=0)
    return int(costs[:, reach, reach].argmin())


class DetectAndPlan:
    """Learns from the targets' positions in the env's tasks, and acts on the observations alone.

    Args:
        batches: the number of gradient steps.
        speed: the target's typical step along each axis, in regions.
    """

    # What `bench` reads.
    representations = ("scene",)
    given = "the scene; in training, the targets' positions"

    def __init__(
        self, env: gym.Env, seed: int = 0, batches: int = 3000, speed: float = 0.7
    ) -> None:
        if env.observation_space.shape != (FRAMES, 64, 64):
            raise InputError("DetectAndPlan needs the default scene: 6 gray frames of 64×64.")
        torch.manual_seed(seed)
        self.env, self.batches, self.speed = env, batches, speed
        # The game's clock is no part of the footage, so its two rows are blanked.
        self.footage = np.ones((64, 1), np.uint8)
        self.footage[:2] = not getattr(observer_of(env).source, "clock", False)
        self.rng = np.random.default_rng(seed)
        self.detector = Detector().eval()
        self.start_episode()

    def learn(self) -> "DetectAndPlan":
        optimizer = torch.optim.AdamW(self.detector.train().parameters(), weight_decay=0.05)
        for step in range(self.batches):
            frames, maps = self.examples()
            # One more class, whose logit is 0, stands for a target out of view.
            logits = functional.pad(self.detector(frames).flatten(1), (0, 1))
            labels = torch.column_stack([maps.flatten(1), (1 - maps.sum(dim=(1, 2))).clamp(0)])
            schedule = min(1, (step + 1) / 50, 1.5 * (1 - step / self.batches))
            optimizer.param_groups[0]["lr"] = 5e-3 * schedule
            optimizer.zero_grad()
            functional.cross_entropy(logits, labels).backward()
            optimizer.step()
        self.detector.eval()
        return self

    def start_episode(self) -> None:
        self.filter = TargetFilter(self.speed)
        self.next_frame, self.move = None, MOVES[-1]

    @torch.no_grad()
    def act(self, observation: np.ndarray, info: Any = None) -> int:
        observation = observation * self.footage
        # A move off the video's edge is blocked, and then the picture is the one foreseen.
        if not np.array_equal(observation[0], self.next_frame):
            self.filter.follow(self.move)
        # Near an episode's end the last frame is repeated, and the repeats mustn't count.
        count = FRAMES
        while count > 2 and np.array_equal(observation[count - 1], observation[count - 2]):
            count -= 1
        frames = prepare(observation[np.newaxis] / np.float32(255))[0, 1:count]
        log_odds = (self.detector(frames) + self.detector(frames.flip(2, 3)).flip(1, 2)) / 2
        action = best_action(self.filter.advance(log_odds.double().numpy()))
        self.next_frame, self.move = observation[1].copy(), MOVES[action]
        return action

    def examples(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Two frames from each of some altered scenes, and maps of where their targets are."""
        rng = self.rng
        scenes, targets = self.sample()
        scenes *= rng.uniform(0.4, 1, (len(scenes), 1, 1, 1))
        chosen = np.arange(len(scenes)).repeat(2), rng.integers(FRAMES, size=2 * len(scenes))
        frames = prepare(scenes)[chosen]
        # A target may be darker or brighter than what is behind it.
        frames[rng.random(len(frames)) < 0.25, :2] *= -1
        gaps = cell_centers(CELLS) - targets[chosen].T[..., None]
        across, down = norm.pdf(CELLS_A_REGION * gaps, scale=0.6)
        maps = torch.tensor(down[:, :, None] * across[:, None], dtype=torch.float32)
        flips = [axis for axis in (-1, -2) if rng.random() < 0.5]
        frames, maps = frames.flip(flips), maps.flip(flips)
        return (frames.mT, maps.mT) if rng.random() < 0.5 else (frames, maps)

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Scenes from random tasks and stages, and the target's position in each frame."""
        scenarios, places, targets = self.env.unwrapped.scenarios, [], []
        for index in self.rng.integers(len(scenarios), size=SCENES_A_BATCH).tolist():
            model = scenarios[index].model
            stage = int(self.rng.integers(model.horizon - 1))
            stages = np.minimum(stage + np.arange(FRAMES), model.horizon - 1)
            offsets = model.target_outcomes[stages, 0] - model.positions[:, None]
            offsets = offsets / model.lattice.spacing
            # Good play keeps the tracker near where the target is about to be.
            state = np.abs(offsets[:, 2] + self.rng.normal(0, 1.2, 2)).sum(axis=1).argmin()
            places.append((scenarios[index], stage, int(state)))
            targets.append(offsets[state])
        scenes = observer_of(self.env).gather(places) * self.footage
        return scenes / np.float32(255), np.array(targets)
