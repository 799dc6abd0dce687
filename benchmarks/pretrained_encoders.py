"""The table of encoders in docs/representations.md: `python -m benchmarks.pretrained_encoders`.

It needs `pip install torch timm transformers`, and downloads two models from Hugging Face.
"""

import copy
import time
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import typer

from agents.probe import score
from agents.probe._scoring import show_estimate
from dragonfly_env import load_suite
from dragonfly_env.codes import ImageEncoder, MotionEnergy

CODES = ("motion", "motion-whitened", "motion-overcomplete", "motion-learned", "scene-pooled")
_CACHE_BYTES = 2**31

Rows = Iterator[tuple[str, Any]]


def codes() -> Rows:
    """The library's own codes, and the control."""
    return ((f"`{name}`", name) for name in (*CODES, "noise"))


def coarse() -> Rows:
    """Motion energy with as few features as DINOv2's map gives."""
    yield "`MotionEnergy(grid=5)`", MotionEnergy(grid=5)


def gradient() -> Rows:
    """A cheap model of pictures, with each way of removing what the frames share."""
    for when in ("after", "before", "never"):
        yield f"gradient, {when}", ImageEncoder(_gradient, remove_shared=when)


def resnet() -> Rows:
    """ResNet-18's second stage, which is 8×8 for a frame of the scene, and its last, 2×2."""
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    yield from _with_and_without("ResNet-18, layer2", model, layer="layer2")
    yield from _with_and_without("ResNet-18, last layer", model)


def dinov2() -> Rows:
    """DINOv2-small's 5×5 patch tokens."""
    from transformers import AutoModel

    yield from _with_and_without("DINOv2-small", AutoModel.from_pretrained("facebook/dinov2-small"))


def _gradient(picture: np.ndarray) -> np.ndarray:
    return np.stack(np.gradient(picture), axis=-1)


def _with_and_without(name: str, model: Any, **options: Any) -> Rows:
    encoder = ImageEncoder(model, cache_bytes=_CACHE_BYTES, **options)
    yield f"{name}, after", encoder
    # A copy shares the cache of the model's outputs, so this row runs the model on few new frames.
    plain = copy.copy(encoder)
    plain.remove_shared = "never"
    yield f"{name}, never", plain


PARTS = {part.__name__: part for part in (codes, coarse, gradient, resnet, dinov2)}


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(PARTS)}.")] = None,
    train_size: int = 16,
    test_size: int = 20,
    seed: int = 0,
) -> None:
    """Print each encoder's scores in Markdown, all on the same tasks of the standard suite."""
    if unknown := set(parts or ()) - PARTS.keys():
        raise typer.BadParameter(f"{min(unknown)!r} is none of {', '.join(PARTS)}")
    suite = load_suite()
    train, test = suite["train"][:train_size], suite["validation"][:test_size]
    print(f"| encoder | cost / optimum | offset error | features | CPU s |\n{'| --- ' * 5}|")
    for part in parts or PARTS:
        for name, encoder in PARTS[part]():
            start = time.process_time()
            found = score(encoder, train, test, seed=seed)
            cells = [name, show_estimate(found.cost), show_estimate(found.offset_error)]
            cells += [f"{found.features:,}", f"{time.process_time() - start:.0f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
