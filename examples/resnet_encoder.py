"""A pretrained ResNet-18 as neuro-DP's encoder, beside a sparse code with as many features.

Needs `pip install torch transformers`, and downloads the model from huggingface.co.
Run it with `python examples/resnet_encoder.py`.
"""

import itertools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import typer

from agents import holdout
from dragonfly_env.codes import GaborCode
from dragonfly_env.wrappers import FeatureObservation, NoiseObservation

MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def pretrained_resnet(name: str) -> Callable[[torch.Tensor], torch.Tensor]:
    from transformers import ResNetModel

    model: Any = ResNetModel.from_pretrained(name).eval()
    return lambda images: model(images).pooler_output.flatten(1)


def as_encoder(network: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[np.ndarray], Any]:
    """Regions come as `(n, a, a, 3)` in [0, 1], and the network wants ImageNet's layout."""

    @torch.no_grad()
    def encode(regions: np.ndarray) -> np.ndarray:
        images = (torch.from_numpy(regions) - MEAN) / DEVIATION
        return network(images.permute(0, 3, 1, 2)).numpy()

    return encode


def projected_sparse_code(region_size: int, size: int) -> Callable[[np.ndarray], Any]:
    """The ×2.25 code, brought to `size` features by a fixed random projection."""
    code = GaborCode(2.25)
    total = code(np.zeros((1, region_size, region_size), np.float32)).shape[1]
    projection = np.random.default_rng(0).standard_normal((total, size), np.float32)
    return lambda regions: code(regions) @ projection


def compare(network: Callable[[torch.Tensor], torch.Tensor], env: Any) -> None:
    deep = FeatureObservation(env, as_encoder(network), color=True, batch_size=64)
    (size,) = deep.source.space.shape
    sparse = FeatureObservation(env, projected_sparse_code(env.unwrapped.task.region_size, size))
    encoders = {"ResNet": deep, "sparse": sparse, "noise": NoiseObservation(env, size=size)}
    print(f"{size} features | ridge | regret, all states | regret, 80% | held-out value error")
    for (name, coded), ridge in itertools.product(encoders.items(), (0, 0.1)):
        indices = range(len(env.unwrapped.scenarios))
        reports = [holdout(coded, task_index=i, solver="direct", ridge=ridge) for i in indices]
        scores = [(r.all_states_regret, r.regret, r.held_out.value_error) for r in reports]
        print("{} | {} | {:,.0f} | {:,.0f} | {:.2f}".format(name, ridge, *np.mean(scores, 0)))


def main(model: str = "microsoft/resnet-18", tasks: int = 5) -> None:
    """Print each encoder's means over the first built-in tasks."""
    compare(pretrained_resnet(model), gym.make("DragonflyTrack-v0", task=range(tasks)))


if __name__ == "__main__":
    typer.run(main)
