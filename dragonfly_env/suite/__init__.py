"""The standard benchmark suites: fixed splits of tasks, with an env, a score and budgets."""

import os

from dragonfly_env.suite.suite import LiveSuite, Score, Split, Suite, interquartile_mean, ratio
from dragonfly_env.utils.errors import one_of

__all__ = ["SUITES", "Score", "Split", "Suite", "interquartile_mean", "load_suite", "ratio"]

SUITES = {suite.name: suite for suite in (Suite, LiveSuite)}
"""The suites that are known by name."""


def load_suite(name: str = "visual-v2", data: str | os.PathLike[str] | None = None) -> Suite:
    """A standard benchmark suite, as a mapping from each split's name to its tasks.

    `visual-v2` is played as the game. It has five drawn looks, `blank`, `plain`, `distractors`,
    `shake` and `wild`, each with the splits `LOOK-train` (1,000 flights over 100 backgrounds),
    `LOOK-validation` (50 over 10 others) and `LOOK-test` (100 over 20 others). `live-v1` has
    the same splits with live flights, and is played as the live game.

    Args:
        data: the folder of the real clips, which adds the splits `real-train` and `real-test`.
            docs/datasets.md says how to get them. A missing or altered file is an `InputError`.
    """
    return SUITES[one_of("the suite's name", name, SUITES)](data)
