"""`visual-v2`. Published scores depend on it, so a change takes a new name."""

from types import MappingProxyType

from dragonfly_env.suite.score import SHARE_OF_OPTIMUM
from dragonfly_env.suite.split import TEST, TRAINING, VALIDATION, Split
from dragonfly_env.suite.suite import Suite, frozen

_LOOKS = frozen(
    blank=frozen(clutter=0),
    **Suite.looks,
    wild=frozen(**Suite.looks["distractors"], **Suite.looks["shake"]),
)
_COMPARED = ("plain", "blank"), ("distractors", "plain"), ("shake", "plain"), ("wild", "plain")


class VisualV2(Suite):
    """The flights, backgrounds and real tasks of `visual-v1`, played as the game."""

    name = "visual-v2"
    env_id = "DragonflyTrackGame-v0"
    observation = frozen(**Suite.observation, clock=True, lose_at=3)
    looks = _LOOKS
    splits = MappingProxyType(
        {
            **{f"{look}-train": Split("train", look, *TRAINING) for look in _LOOKS},
            **{f"{look}-validation": Split("validation", look, *VALIDATION) for look in _LOOKS},
            **{f"{look}-test": Split("test", look, *TEST) for look in _LOOKS},
            "real-train": Split("train", "real", clips="real-train"),
            "real-test": Split("test", "real", clips="real"),
        }
    )
    trial_splits = tuple(f"{look}-validation" for look in _LOOKS)
    paired_splits = tuple(f"{look}-test" for look in _LOOKS)
    pairs = tuple(
        (f"{look}-{role}", f"{other}-{role}")
        for role in ("validation", "test")
        for look, other in _COMPARED
    )
    score = SHARE_OF_OPTIMUM
    budgets = frozen(env_steps=400_000, labeled_states=400_000)
    look_budgets = frozen(blank=100_000)
