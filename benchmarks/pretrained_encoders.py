"""The table of encoders: `python -m benchmarks.pretrained_encoders --data DIR`.

It needs the `encoders` extra, and downloads five models from Hugging Face. A run that was stopped
goes on from the disk cache.
"""

import time
from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from agents.bootstrap import bootstrap
from agents.cli.lists import parse_names
from agents.probe import EncoderScore, rank_encoders
from agents.probe.encoders.encoder import TWIN
from agents.probe.encoders.figures import curves
from agents.probe.encoders.report import show_estimate
from agents.probe.splitting import clusters_of, varied_first
from dragonfly_env import Task, load_suite

NETWORKS = (
    "timm/resnet18.a1_in1k",
    "microsoft/resnet-50",
    "facebook/dinov2-small",
    "facebook/detr-resnet-50",
    "microsoft/swin-tiny-patch4-window7-224",
)
CODES = ("centered", "gabor", "sparse", "overcomplete", "learned")
# Each pair differs in one step of the paper's argument.
PAIRS = (
    ("centered", "pixels"),
    ("gabor", "centered"),
    ("overcomplete", "gabor"),
    ("overcomplete", "sparse"),
    ("learned", "overcomplete"),
    ("overcomplete", "centered"),
    ("learned", "gabor"),
)


def splits(data: Path | None) -> Iterator[tuple[str, list[Task], list[Task]]]:
    """Each split's name, and the tasks that `probe` takes for it with these sizes."""
    suite = load_suite("visual-v2", data)
    yield "wild-test", suite["wild-train"][:40], suite["wild-test"][:30]
    if data is not None:
        yield "real-test", varied_first(suite["real-train"]), varied_first(suite["real-test"])


def report(scores: Mapping[str, EncoderScore], test: list[Task]) -> None:
    """Print the scores, the agreement between the draws, and the codes' paired differences."""
    counts = next(iter(scores.values())).labeled_frames
    _row("encoder", "score", "found", *counts[:-1], "each draw", "input", "map", "true cell")
    _row(*["---"] * (len(counts) + 6))
    for name, each in scores.items():
        fewer = (f"{score:.2f}" for score in each.scores[:-1].mean(axis=(1, 2)))
        draws = " ".join(f"{score:.2f}" for score in each.scores[-1].mean(axis=1))
        estimates = map(show_estimate, (each.score, each.found))
        sizes = each.input_shape, f"{each.map_shape} {each.layer or ''}"
        _row(name, *estimates, *fewer, draws, *sizes, f"{each.true_cell:.2f}")

    print("\nPairs whose order differs between draws, without the twins:")
    ranked = [each for name, each in scores.items() if not name.endswith(TWIN)]
    for better, worse in combinations(ranked, 2):
        if (np.mean(better.scores[-1] - worse.scores[-1], axis=1) < 0).any():
            print(f"  {better.name} and {worse.name}")

    print("\nPaired differences, in score and in the share found:")
    for first, second in (pair for pair in PAIRS if scores.keys() >= set(pair)):
        one, other = scores[first], scores[second]
        gains = one.scores - other.scores, one.shares_found - other.shares_found
        differences = (bootstrap(gain[-1], clusters=clusters_of(test)) for gain in gains)
        _row(f"{first} − {second}", *map(show_estimate, differences))


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main(
    data: Annotated[Path | None, typer.Option(help="The folder of the real clips.")] = None,
    encoders: str = ",".join(NETWORKS + CODES),
    plot: Path = Path("encoders.png"),
) -> None:
    """Print each split's table in Markdown, and plot the curves. The networks run in bfloat16."""
    results = {}
    for split, train, test in splits(data):
        start = time.process_time()
        scores = rank_encoders(parse_names("--encoders", encoders), train, test, bfloat16=True)
        print(f"\n{split}, in {time.process_time() - start:.0f} CPU seconds\n")
        report(scores, test)
        results[split] = scores.values()
    curves(results).savefig(plot, dpi=90)


if __name__ == "__main__":
    typer.run(main)
