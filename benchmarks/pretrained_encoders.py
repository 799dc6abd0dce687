"""The table of encoders: `python -m benchmarks.pretrained_encoders --data DIR`.

It needs the `encoders` extra, and downloads five models from Hugging Face. A run that was stopped
goes on from the disk cache.
"""

import time
from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path
from typing import Annotated

import typer

from agents.bootstrap import summarize
from agents.cli.flags import parse_names
from agents.probe import EncoderScore, rank_encoders
from agents.probe.encoders import TWIN
from agents.probe.page import curves, table_of_scores
from agents.probe.ranking import in_turns, shuffled_clips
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
        train, test = (in_turns(shuffled_clips(suite[s])) for s in ("real-train", "real-test"))
        yield "real-test", train, test


def report(scores: Mapping[str, EncoderScore]) -> None:
    """Print the scores, the agreement between the draws, and the codes' paired differences."""
    table = table_of_scores(scores)
    draws = {name: s.curve.filter(like="score_draw").iloc[-1] for name, s in scores.items()}
    _row("encoder", *table, "each draw", "layer")
    _row(*["---"] * (table.shape[1] + 3))
    for name, *cells in table.itertuples():
        _row(name, *cells, " ".join(map("{:.2f}".format, draws[name])), scores[name].layer or "")

    print("\nPairs whose order differs between draws, without the twins:")
    for better, worse in combinations([name for name in scores if not name.endswith(TWIN)], 2):
        if (draws[better] < draws[worse]).any():
            print(f"  {better} and {worse}")

    print("\nPaired differences, in score and in the share found:")
    for first, second in (pair for pair in PAIRS if scores.keys() >= set(pair)):
        both = scores[first].episodes.join(scores[second].episodes, rsuffix="_other")
        both = both[both["labeled_frames"] == both["labeled_frames"].max()]
        gains = (summarize(both, key, minus=f"{key}_other").iloc[0] for key in ("score", "found"))
        _row(f"{first} − {second}", *(f"{g.value:.2f} [{g.low:.2f}, {g.high:.2f}]" for g in gains))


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
        report(scores)
        results[split] = scores
    curves(results).savefig(plot, dpi=90)


if __name__ == "__main__":
    typer.run(main)
