"""Separate features for each task, against catastrophic forgetting (the paper's section 3.3)."""

from types import SimpleNamespace

import numpy as np

from dragonfly_env import InputError
from dragonfly_env.features import FeatureSource
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.errors import whole_number
from dragonfly_env.utils.hashing import integer_key


class Partitions:
    """A hash table of tasks, whose slots are disjoint sets of features, called *shares*.

    Without partitions there is one share, which holds all the features and serves all tasks.

    Attributes:
        owners: the share of each task that has been learned, by its key.
        collisions: for each task that found its slot taken, the share that it hashed to. It was
            given the next free one.
    """

    def __init__(self, settings: SimpleNamespace, n_features: int) -> None:
        self._settings = settings
        self.count = settings.partitions or 1
        self.owners: dict[int, int] = {}
        self.collisions: dict[int, int] = {}
        if self.count > n_features:
            raise InputError(f"partitions={self.count} is more than the {n_features} features")
        self.order = np.arange(n_features)
        if settings.partition_layout == "scattered" and self.count > 1:
            self.order = np.random.default_rng(settings.seed).permutation(n_features)

    def columns(self, share: int) -> np.ndarray | slice:
        """Return a share's features. Shares are equal in size, so a few features may go unused."""
        if self.count == 1:
            return slice(None)
        size = len(self.order) // self.count
        return np.sort(self.order[share * size : (share + 1) * size])

    def assign(self, scenario: Scenario, source: FeatureSource, share: int | None) -> int:
        """Assign a task to `share`. By default it keeps its own, or gets a free one by its key."""
        if share is not None:
            share = whole_number("partition", share, 0, self.count - 1)
        elif self._settings.partitions is None:
            share = 0
        elif (share := self.owners.get(scenario.key)) is None:
            share = self._free_share(scenario, source)
        self.owners[scenario.key] = share
        return share

    def _free_share(self, scenario: Scenario, source: FeatureSource) -> int:
        start = scenario.model.start
        if self._settings.partition_key == "position":
            home = integer_key(scenario.describe(0, start)["target"].tolist()) % self.count
        else:
            home = integer_key(np.round(source.one(scenario, 0, start), 3) + 0) % self.count
        taken = set(self.owners.values())
        slots = ((home + step) % self.count for step in range(self.count))
        share = next((slot for slot in slots if slot not in taken), None)
        if share is None:
            raise InputError(
                f"all {self.count} partitions are taken, and none is left for task "
                f"{scenario.index}. Make the agent with more, or share one on purpose: "
                f"learn([{scenario.index}], partition=...)"
            )
        if share != home:
            self.collisions[scenario.key] = home
        return share
