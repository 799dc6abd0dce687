"""Which stage of a pretrained ResNet shows best where the target is?

Needs the `encoders` extra, and downloads the model from huggingface.co.
Run it with `python examples/resnet_encoder.py`.
"""

from collections.abc import Sequence
from typing import Any

import typer

from agents.probe import rank_encoders
from dragonfly_env import Task, load_suite
from dragonfly_env.codes import ImageEncoder


def compare(network: Any, layers: str, train: Sequence[Task], test: Sequence[Task]) -> None:
    """Print the score of each layer in a list such as `"layer2,layer3"`, and of the controls."""
    encoders = {layer: ImageEncoder(network, layer=layer) for layer in layers.split(",")}
    for name, result in rank_encoders(encoders, train, test).items():
        print(f"{name}: score {result.score:.2f}, found {result.found:.2f}")


def main(model: str = "microsoft/resnet-50", tasks: int = 16) -> None:
    """Fit on the game's first wild training tasks, and score on as many validation tasks."""
    from transformers import AutoModel

    suite = load_suite("visual-v2")
    train, test = suite["wild-train"][:tasks], suite["wild-validation"][:tasks]
    layers = "encoder.stages.1,encoder.stages.2,encoder.stages.3"
    compare(AutoModel.from_pretrained(model), layers, train, test)


if __name__ == "__main__":
    typer.run(main)
