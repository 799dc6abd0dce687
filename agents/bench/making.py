"""Making the envs of a run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from agents.bench.envs import View
from agents.bench.own_code import is_own
from agents.bench.run import Run
from agents.bench.tasks import BenchTask
from agents.representations import Sight
from dragonfly_env import InputError
from dragonfly_env.features import observer_of


class EnvMaker:
    """Each env is made anew, so that no run finds features that another has encoded.

    Args:
        shipped: the user's representation and env by name, where they can't be imported.
    """

    def __init__(self, run: Run, shipped: Mapping[str, Any]) -> None:
        self._run, self._view = run, View(run.env, run.representation, shipped)
        self._fit = self._view.representation and self._view.representation.fit
        self._options = {n: run.settings[n] for n in self._view.takes if run.settings.get(n)}

    def prepare_scenes(self, workers: int) -> None:
        """Put the scenes of the run's tasks in the disk cache, if it looks at scenes."""
        if self._run.sight is Sight.SCENE:
            env = self.make_plain(list(dict.fromkeys(self._run.train + self._run.test)))
            if env.has_wrapper_attr("prepare"):
                env.get_wrapper_attr("prepare")(workers)

    def fit(self) -> None:
        """Fit the representation to the training tasks, if it needs that."""
        if self._fit:
            fitted = self._fit(self._view.bare(self._run.train), self._run.seed)
            self._options = {**fitted, **self._options}

    def make(self, tasks: Sequence[BenchTask]) -> gym.Env:
        """An env on these tasks, whose own draws follow from the run's seed."""
        run, env = self._run, self.make_plain(tasks)
        # A saved code's file may have been replaced since.
        is_checked = self._view.representation and not self._fit and not is_own(run.representation)
        if is_checked and observer_of(env).source.fingerprint != run.settings["features"]:
            raise InputError(f"{run.representation} has changed since the benchmark began")
        env.unwrapped.np_random = np.random.default_rng(run.seed)
        env.action_space.seed(run.seed)
        return env

    def make_plain(self, tasks: Sequence[BenchTask]) -> gym.Env:
        """An env in the run's wrapper, neither checked nor seeded. It needs no `fit` first."""
        return self._view.make(tasks, **self._options)


def prepare_scenes(runs: Iterable[Run], workers: int) -> None:
    """Fill the disk cache for all runs at once, so that no two processes draw the same scenes."""
    on_scenes = (run for run in runs if run.sight is Sight.SCENE)
    for run in {(r.representation, r.color, r.train, r.test): r for r in on_scenes}.values():
        EnvMaker(run, {}).prepare_scenes(workers)
