"""`live-v1`. Published scores depend on it, so a change takes a new name."""

from dataclasses import replace
from types import MappingProxyType

from dragonfly_env.suite.suite import Suite


class LiveSuite(Suite):
    """The drawn looks, split names, sizes and backgrounds of `visual-v2`, with live flights."""

    name = "live-v1"
    env_id = "DragonflyTrackLive-v0"
    observation = MappingProxyType({**Suite.observation, "preview": 0, "past": 3, "live": True})
    splits = MappingProxyType(
        {name: replace(split, live=True) for name, split in Suite.splits.items() if not split.clips}
    )
    score = replace(
        Suite.score,
        meaning="the mean of J / (J + regret), where J is the Bayes-optimal expected cost, from 0 "
        "to 1, and higher is better",
    )
    budgets = MappingProxyType({"env_steps": 1_000_000, "labeled_states": 1_000_000})
    look_budgets = MappingProxyType({"blank": 400_000})
