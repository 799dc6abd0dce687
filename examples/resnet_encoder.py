"""Score a pretrained ResNet-18 as an encoder of the scene, beside motion energy and noise.

Needs `pip install torch transformers`, and downloads the model from huggingface.co.
Run it with `python examples/resnet_encoder.py`.
"""

from collections.abc import Sequence
from typing import Any

import typer

from agents.probe import score
from dragonfly_env import Task, load_suite
from dragonfly_env.codes import ImageEncoder


def compare(network: Any, layer: str, train: Sequence[Task], test: Sequence[Task]) -> None:
    """Print the scores of one of the network's layers, and of the two references."""
    encoders = {"ResNet": ImageEncoder(network, layer=layer), "motion": "motion", "noise": "noise"}
    for name, encoder in encoders.items():
        print(f"{name}: {score(encoder, train, test)}")


def main(model: str = "microsoft/resnet-18", tasks: int = 16) -> None:
    """Fit on the suite's first training tasks, and score on as many validation tasks."""
    from transformers import ResNetModel

    suite = load_suite()
    # The second stage's map has a cell for each region. The last stage's is only 2×2.
    layer = "encoder.stages.1"
    network = ResNetModel.from_pretrained(model)
    compare(network, layer, suite["train"][:tasks], suite["validation"][:tasks])


if __name__ == "__main__":
    typer.run(main)
