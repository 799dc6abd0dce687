"""The suites that are known by name. A new one is a class in `SUITES`."""

import os

from dragonfly_env.suite.suite import Suite
from dragonfly_env.suite.visual_v2 import VisualV2
from dragonfly_env.utils.errors import one_of

SUITES = {suite.name: suite for suite in (Suite, VisualV2)}


def load_suite(name: str = "visual-v1", data: str | os.PathLike[str] | None = None) -> Suite:
    """A standard benchmark suite, as a mapping from each split's name to its tasks.

    `visual-v2` is played as the game. It has five drawn looks, `blank`, `plain`, `distractors`,
    `shake` and `wild`, each with the splits `LOOK-train` (1,000 flights over 100 backgrounds),
    `LOOK-validation` (50 over 10 others) and `LOOK-test` (100 over 20 others).

    `visual-v1` is the earlier suite, under the paper's rules. Its splits are `train`, `validation`,
    and the test splits `flights`, `scenery`, `distractors` and `shake`.

    Args:
        name: `"visual-v1"` or `"visual-v2"`.
        data: the folder of the real clips, which adds the splits `real-train` and `real-test`
            (`real` in `visual-v1`). docs/datasets.md says how to get them. A missing or altered
            file is an `InputError`.
    """
    return SUITES[one_of("the suite's name", name, SUITES)](data)
