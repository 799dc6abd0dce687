"""A pretrained ResNet-18 as neuro-DP's encoder, beside a sparse code with as many features.

Needs `pip install torch transformers`, and downloads the model from huggingface.co.
Run it with `python examples/resnet_encoder.py`.
"""

import time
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


def sparse_code_sample(region_size: int, size: int) -> Callable[[np.ndarray], Any]:
    """`size` coefficients of the ×2.25 code, scattered over the region."""
    code = GaborCode(2.25)
    total = code(np.zeros((1, region_size, region_size), np.float32)).shape[1]
    kept = np.random.default_rng(0).choice(total, size, replace=False)
    return lambda regions: code(regions)[:, kept]


def compare(network: Callable[[torch.Tensor], torch.Tensor], env: Any) -> None:
    deep = FeatureObservation(env, as_encoder(network), color=True, batch_size=64)
    (size,) = deep.source.space.shape
    sparse = FeatureObservation(env, sparse_code_sample(env.unwrapped.task.region_size, size))
    print(f"{size} features | regret, all states | regret, 80% | held-out value error | CPU s")
    for name, coded in [
        ("ResNet", deep),
        ("sparse", sparse),
        ("noise", NoiseObservation(env, size=size)),
    ]:
        start, indices = time.process_time(), range(len(env.unwrapped.scenarios))
        reports = [holdout(coded, task_index=index, solver="direct") for index in indices]
        scores = [(r.all_states_regret, r.regret, r.held_out.value_error) for r in reports]
        seconds = (time.process_time() - start) / len(reports)
        print("{} | {:,.0f} | {:,.0f} | {:.2f} | {:.1f}".format(name, *np.mean(scores, 0), seconds))


def main(model: str = "microsoft/resnet-18", tasks: int = 5) -> None:
    """Print each encoder's means over the first built-in tasks."""
    compare(pretrained_resnet(model), gym.make("DragonflyTrack-v0", task=range(tasks)))


if __name__ == "__main__":
    typer.run(main)
