"""Making the envs of a run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from agents.bench._own_code import is_own
from agents.bench._run import ENV_OBSERVATION, NO_FEATURES, Run
from agents.bench._sight import Sight
from agents.bench.tasks import BenchTask
from agents.representations import _own_representation, find_representation
from dragonfly_env import InputError
from dragonfly_env.envs import wrappers_of
from dragonfly_env.features import observer_of
from dragonfly_env.wrappers import SceneObservation


class EnvMaker:
    """Each env is made anew, so that no run finds features that another has encoded.

    Args:
        shipped: the user's representation and env by name, where they can't be imported.
    """

    def __init__(self, run: Run, shipped: Mapping[str, Any]) -> None:
        self._run, self._spec = run, shipped.get(run.env.id)
        name = run.representation
        if name in (NO_FEATURES, ENV_OBSERVATION):
            self._representation = None
        elif name in shipped:
            self._representation = _own_representation(shipped[name])
        else:
            self._representation = find_representation(name)
        takes = self._representation.options if self._representation else ()
        self._options = {name: run.settings[name] for name in takes if run.settings.get(name)}

    def prepare_scenes(self, workers: int) -> None:
        """Put the scenes of the run's tasks in the disk cache, if it looks at scenes."""
        run = self._run
        if run.sight is Sight.SCENE:
            for wrapper in wrappers_of(self.make_plain(list(dict.fromkeys(run.train + run.test)))):
                if isinstance(wrapper, SceneObservation):
                    wrapper.prepare(workers)

    def fit(self) -> None:
        """Fit the representation to the training tasks, if it needs that."""
        if self._representation and self._representation.fit:
            fitted = self._representation.fit(self._bare(self._run.train), self._run.seed)
            self._options = {**fitted, **self._options}

    def make(self, tasks: Sequence[BenchTask]) -> gym.Env:
        """An env on these tasks, whose own draws follow from the run's seed."""
        run, env = self._run, self.make_plain(tasks)
        is_fixed = self._representation is not None and self._representation.fit is None
        # A saved code's file may have been replaced since.
        is_checked = is_fixed and not is_own(run.representation)
        if is_checked and observer_of(env).source.fingerprint != run.settings["features"]:
            raise InputError(f"{run.representation} has changed since the benchmark began")
        env.unwrapped.np_random = np.random.default_rng(run.seed)
        env.action_space.seed(run.seed)
        return env

    def _bare(self, tasks: Sequence[BenchTask]) -> gym.Env:
        return self._run.env.with_tasks(tasks).make(self._spec)

    def make_plain(self, tasks: Sequence[BenchTask]) -> gym.Env:
        """An env in the run's wrapper, neither checked nor seeded. It needs no `fit` first."""
        env = self._bare(tasks)
        return self._representation.wrap(env, **self._options) if self._representation else env


def prepare_scenes(runs: Iterable[Run], workers: int) -> None:
    """Fill the disk cache for all runs at once, so that no two processes draw the same scenes."""
    on_scenes = (run for run in runs if run.sight is Sight.SCENE)
    for run in {(r.representation, r.color, r.train, r.test): r for r in on_scenes}.values():
        EnvMaker(run, {}).prepare_scenes(workers)
