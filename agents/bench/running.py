"""One run, from making the agent to its scores. This is what a worker does."""

import importlib
import platform
import sys
import traceback
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

import gymnasium as gym
import numpy as np

from agents import evaluate
from agents.bench.envs import DEFAULT_ENV
from agents.bench.isolation import ONE_RUN_AT_A_TIME, frames_in_memory, isolated
from agents.bench.making import EnvMaker
from agents.bench.meters import StepCounter, Stopwatch
from agents.bench.own_code import check_fingerprint, own_code
from agents.bench.records import MEASURES, Failure, Measures, Outcome, Record
from agents.bench.registry import AGENTS, Entry, find_agent, own_agent
from agents.bench.run import Run
from agents.playing import play
from agents.policy import adapt
from agents.representations import REPRESENTATIONS, find_representation
from dragonfly_env import ConvergenceWarning, InputError, Task

CHECKPOINTS = 20
"""The points of a learning curve, evenly spaced in steps."""

_TRAINING_TASKS_SCORED = 50
_UNCOUNTED = "No env step was counted. Those in a vector env count only through progress(steps)."
_ESTIMATED = (
    "Its expected cost is estimated from one episode a task, since it doesn't declare "
    "depends_on_state_only or a wrapper hides what it does."
)
_ALWAYS_USED = ("dragonfly-env", "gymnasium", "numpy", "scipy", "numba")
_USED_IF_LOADED = ("torch", "stable_baselines3", "sb3_contrib")


def execute(run: Run, shipped: Mapping[str, Any] | None = None) -> Outcome:
    """Do the run. `shipped` has the user's agent, encoder and env by name, where no file does."""
    shipped = shipped or {}
    try:
        with ONE_RUN_AT_A_TIME, frames_in_memory(run.footage, color=run.color):
            if not shipped:
                _check_code(run)
            if run.agent in shipped:
                entry = own_agent(run.agent, shipped[run.agent])
            else:
                entry = find_agent(run.agent)
            _warm_up(
                run.agent if run.agent in AGENTS else "greedy",
                run.representation if run.representation in REPRESENTATIONS else "state",
                run.settings["append"],
            )
            envs = EnvMaker(run, shipped)
            envs.prepare_scenes(workers=1)
            trial = _Trial(run, entry, envs)
            with isolated(run.seed), warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", ConvergenceWarning)
                trial.learn()
                scores = trial.score_test_tasks()
                training_scores = trial.score_training_tasks()
            versions = _versions()
    except (Exception, SystemExit) as error:
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        return Failure(f"{kind}{error}", traceback.format_exc())
    notes = list(dict.fromkeys(str(warning.message) for warning in caught))
    return Record(scores, trial.curves, notes + trial.notes, versions, training_scores)


def _check_code(run: Run) -> None:
    """Refuse to run other code than the run's key stands for, as after an edit meanwhile."""
    loaded = own_code(run.agent, run.representation, env=run.env)
    if changed := [name for name, planned in run.code.items() if loaded[name] != planned]:
        raise InputError(f"{changed[0]} has changed since the benchmark began. Run it again.")


class _Trial:
    """An agent's training and its scores."""

    def __init__(self, run: Run, entry: Entry, envs: EnvMaker) -> None:
        self._run, self._entry, self._envs = run, entry, envs
        self._steps = 0
        self._checkpoints_passed = 0
        self._checkpoint_env: gym.Env | None = None
        self.notes: list[str] = []
        self.curves: list[list[Measures]] = [[] for _ in run.test]

    def learn(self) -> None:
        run, settings = self._run, self._run.settings
        self._watch = Stopwatch()
        self._envs.fit()
        with self._watch.paused():
            self._env = StepCounter(self._envs.make(run.train))
        self._agent = self._entry.create(
            self._env,
            seed=run.seed,
            preview=settings["preview"],
            discount=settings.get("discount"),
            settings=settings["agent_settings"],
        )
        check_fingerprint(run.agent, self._entry.make, self._agent)
        adapter = adapt(self._agent, run.agent)
        adapter.learn(settings["steps"], self._checkpoint)
        self._learning, self._steps = self._watch.read(), max(self._env.steps, self._steps)
        if not self._steps and adapter.takes_steps:
            self.notes.append(_UNCOUNTED)

    def score_test_tasks(self) -> list[Measures]:
        run = self._run
        env = self._env.env if run.test == run.train else self._envs.make(run.test)
        scores = self._play(env, range(len(run.test)), self._learning)
        for curve, score in zip(self.curves, scores, strict=True):
            curve.append({name: score[name] for name in MEASURES})
        if not all(score["is_exact"] for score in scores):
            self.notes.append(_ESTIMATED)
        return scores

    def score_training_tasks(self) -> list[Measures]:
        """These come last, so that they can't change a test score."""
        run = self._run
        indices = [] if run.test == run.train else _spread(len(run.train), _TRAINING_TASKS_SCORED)
        scores = self._play(self._env.env, indices, self._learning)
        return [{"task_index": i, **score} for i, score in zip(indices, scores, strict=True)]

    def _checkpoint(self, steps: int) -> None:
        """Score the learner if it is due, off the clock and on an env of its own."""
        run, self._steps = self._run, int(steps)
        passed = steps * CHECKPOINTS // max(run.settings["steps"], 1)
        is_due = self._checkpoints_passed < passed < CHECKPOINTS
        if not is_due or run.settings.get("curve_tasks") == 0:
            return
        self._checkpoints_passed, spent = passed, self._watch.read()
        with self._watch.paused():
            self._checkpoint_env = env = self._checkpoint_env or self._envs.make(run.test)
            indices = _spread(len(run.test), run.settings.get("curve_tasks"))
            for index, score in zip(indices, self._play(env, indices, spent), strict=True):
                self.curves[index].append({name: score[name] for name in MEASURES})

    def _play(self, env: gym.Env, indices: Iterable[int], spent: np.ndarray) -> list[Measures]:
        """Episodes whose steps and seconds include the training so far."""
        run = self._run
        with self._env.standing_for(env):
            discount = run.settings.get("discount")
            episodes = list(play(self._agent, env, indices, seed=run.seed, discount=discount))
        for episode in episodes:
            episode["steps"] = self._steps
            for name, before in zip(("seconds", "cpu_seconds"), spent.tolist(), strict=True):
                episode[name] = round(episode[name] + before, 5)
        return episodes


def _spread(count: int, most: int | None) -> list[int]:
    """At most `most` indices, spread evenly over `range(count)` from 0."""
    chosen = min(count, most or count)
    return [place * count // chosen for place in range(chosen)]


@cache
def _warm_up(agent_name: str, representation_name: str, append: str | None) -> None:
    """Import and compile on a tiny task, so that a process's first run isn't charged for it."""
    entry, representation = AGENTS[agent_name], find_representation(representation_name)
    for module in entry.needs:
        importlib.import_module(module)
    frames = np.random.default_rng(0).integers(256, size=(3, 40, 60), dtype=np.uint8)
    task = Task(frames, [(10, 10), (30, 10), (50, 30)], region_size=20)
    env = gym.make(DEFAULT_ENV, task=task, preview=representation.preview or 1)
    # An agent may refuse so small a task, which says nothing about the real run.
    with isolated(0), warnings.catch_warnings(), suppress(InputError):
        warnings.simplefilter("ignore", ConvergenceWarning)
        if representation.fit is None:
            env = representation.wrap(env, **({"append": append} if append else {}))
        agent = entry.create(env)
        adapt(agent).learn(0, lambda steps: None)
        evaluate(agent, env)


def _versions() -> dict[str, str]:
    import cv2

    names = [*_ALWAYS_USED, *(name for name in _USED_IF_LOADED if name in sys.modules)]
    return {
        "python": platform.python_version(),
        **{name: version(name) for name in names},
        "opencv": cv2.__version__,
        "platform": f"{platform.system()} {platform.machine()}",
    }
