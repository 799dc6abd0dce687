"""A suite of your own: the standard flights under the paper's rules, with another score.

There is no clock, and no episode ends early.

    dragonfly-track bench --suite examples.visual_v1:VisualV1 --agents fitted-q
"""

from types import MappingProxyType

from dragonfly_env import Suite
from dragonfly_env.suite import Score, Split, interquartile_mean, ratio

# The flights, and the backgrounds that they take in turn.
TRAINING = range(1000), range(100)
VALIDATION = range(1000, 1050), range(100, 110)
TEST = range(2000, 2100), range(200, 220)


class VisualV1(Suite):
    name = "visual-v1"
    env_id = "DragonflyTrackScene-v0"
    observation = MappingProxyType({"size": 64, "span": 8, "preview": 5, "color": False})
    splits = MappingProxyType(
        {
            "train": Split("train", "plain", *TRAINING),
            "train-distractors": Split("train", "distractors", *TRAINING),
            "train-shake": Split("train", "shake", *TRAINING),
            "validation": Split("validation", "plain", *VALIDATION),
            "validation-distractors": Split("validation", "distractors", *VALIDATION),
            "validation-shake": Split("validation", "shake", *VALIDATION),
            "flights": Split("test", "plain", TEST[0], TRAINING[1]),
            "scenery": Split("test", "plain", *TEST),
            "distractors": Split("test", "distractors", *TEST),
            "shake": Split("test", "shake", *TEST),
            "real-train": Split("train", "real", clips="real-train"),
            "real": Split("test", "real", clips="real"),
        }
    )
    trial_splits = ("validation",)
    pairs = (
        ("validation-distractors", "validation"),
        ("validation-shake", "validation"),
        ("scenery", "flights"),
        ("distractors", "scenery"),
        ("shake", "scenery"),
    )
    # It ignores the worst quarter of the episodes, so it wouldn't rank agents that lose the target.
    score = Score(
        ratio,
        interquartile_mean,
        "the interquartile mean of cost over the optimal cost, so 1 is optimal and lower is better",
        higher_is_better=False,
    )
    budgets = MappingProxyType({"env_steps": 200_000, "labeled_states": 200_000})
