"""The rows of the reference table. The four baseline planners are always added."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Row:
    """An agent, and how it is trained.

    Attributes:
        train_on: `plain`, `distractors`, `shake` or `real`, or several joined by `+`.
        steps: its env steps or labeled states. The default is the suite's budget.
        options: keywords for the agent.
        revision: raise it after a change to the agent's code that could change its results. The
            code itself is no part of a run's key, so that an edit to a comment costs no training.
    """

    agent: str
    representation: str
    train_on: str = "plain"
    steps: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    revision: int = 1


TAUGHT_CNN = "examples.taught_cnn:TaughtCNN"

ROWS = (
    Row("fitted-q", "scene-pooled"),
    Row("fitted-q", "motion"),
    Row("fitted-q", "motion-registered", "shake"),
    Row("fitted-q", "motion", "real"),
    Row(TAUGHT_CNN, "scene"),
    Row(TAUGHT_CNN, "scene", "distractors", options={"crowd": True}),
    Row(TAUGHT_CNN, "scene", "shake", options={"batches": 2000, "register": True}),
    Row("examples.detect_and_plan:DetectAndPlan", "scene", "real"),
    Row("ppo", "scene", steps=150_000),
    Row("dqn", "scene", steps=100_000),
    Row("ppo-raw", "scene", steps=150_000),
    Row("dqn-raw", "scene", steps=100_000),
)
