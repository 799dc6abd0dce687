"""The rows of each suite's reference table. Its planners and floors are always added."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Row:
    """An agent, and how it is trained.

    Attributes:
        train_on: one of the suite's looks or `real`, or several joined by `+`.
        steps: its env steps or labeled states. The default is the suite's budget.
        options: keywords for the agent.
        revision: raise it after a change to the agent's code that could change its results. The
            code itself is no part of a run's key, so that an edit to a comment costs no training.
        hand_made: whether its features or its method were designed for this very task.
    """

    agent: str
    representation: str
    train_on: str = "plain"
    steps: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    revision: int = 1
    hand_made: bool = False


_DETECT_AND_PLAN = "examples.detect_and_plan:DetectAndPlan"

_VISUAL_V2 = (
    *(Row(agent, "scene", on) for agent in ("ppo-cnn", "dqn-cnn") for on in ("blank", "plain")),
    *(
        Row("examples.ppo:PPO", "scene", on, options={"bfloat16": True})
        for on in ("blank", "plain", "wild", "wild+real")
    ),
    Row("ppo", "scene-centered", steps=60_000),
    *(Row("fitted-q", "motion", on, hand_made=True) for on in ("plain", "real")),
    *(Row(_DETECT_AND_PLAN, "scene", on, hand_made=True) for on in ("plain", "real")),
)

_LIVE_V1 = (
    Row("ppo-cnn", "scene", "blank"),
    *(Row("examples.ppo:PPO", "scene", on, options={"live": True}) for on in ("plain", "wild")),
)

ROWS = {"visual-v2": _VISUAL_V2, "live-v1": _LIVE_V1}
