"""One run, from making the agent to its scores. This is what a worker does."""

import importlib
import inspect
import math
import platform
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import gymnasium as gym
import numpy as np

from agents import Agent, Result, evaluate
from agents.bench.isolation import ONE_RUN_AT_A_TIME, frames_in_memory, isolated
from agents.bench.meters import StepCounter, Stopwatch, TimedAgent
from agents.bench.records import Failure, Measures, Outcome, Record
from agents.bench.registry import AGENTS, Entry, find_agent, own_agent
from agents.bench.runs import NO_FEATURES, Run, is_own
from agents.bench.tasks import NamedTask
from agents.representations import REPRESENTATIONS, represent
from dragonfly_env import ConvergenceWarning, InputError, Task
from dragonfly_env.features import observer_of
from dragonfly_env.wrappers import FeatureObservation

CHECKPOINTS = 20
"""The points of a learning curve, evenly spaced in steps."""

_UNCOUNTED = "No env step was counted. Those in a vector env count only through progress(steps)."
_ALWAYS_USED = ("dragonfly-env", "gymnasium", "numpy", "scipy", "numba")
_USED_IF_LOADED = ("torch", "stable_baselines3", "sb3_contrib")


def execute(run: Run, shipped: Mapping[str, Any] | None = None) -> Outcome:
    """Do the run. `shipped` has the user's agent and encoder by name, where no file does."""
    shipped = shipped or {}
    try:
        with ONE_RUN_AT_A_TIME, frames_in_memory(run.footage):
            if run.agent in shipped:
                entry = own_agent(run.agent, shipped[run.agent])
            else:
                entry = find_agent(run.agent)
            _warm_up(
                run.agent if run.agent in AGENTS else "greedy",
                run.representation if run.representation in REPRESENTATIONS else "state",
            )
            trial = _Trial(run, entry, shipped.get(run.representation))
            with isolated(run.seed), warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", ConvergenceWarning)
                scores = trial.play()
            versions = _versions()
    except (Exception, SystemExit) as error:
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        return Failure(f"{kind}{error}", traceback.format_exc())
    notes = list(dict.fromkeys(str(warning.message) for warning in caught))
    return Record(scores, trial.curves, notes + trial.notes, versions)


class _Trial:
    """Each env is made anew, so that no run finds features that another has encoded."""

    def __init__(self, run: Run, entry: Entry, encoder: Any) -> None:
        self._run, self._entry, self._encoder = run, entry, encoder
        self._env = StepCounter(self._make_env(run.train))
        self._reported_steps = 0
        self._checkpoints_passed = 0
        self._checkpoint_env: gym.Env | None = None
        self.notes: list[str] = []
        self.curves: list[list[Measures]] = [[] for _ in run.test]

    def play(self) -> list[Measures]:
        run, settings = self._run, self._run.settings
        self._watch = Stopwatch()
        offered = {"seed": run.seed, "preview": settings["preview"]}
        self._agent = _call(self._entry.make, offered, self._env, **settings["agent_settings"])
        _learn(self._agent, settings["steps"], self._checkpoint)
        learning, steps = self._watch.read(), max(self._env.steps, self._reported_steps)
        if not steps and _names(getattr(self._agent, "learn", None), "steps"):
            self.notes.append(_UNCOUNTED)

        env = self._env.env if run.test == run.train else self._make_env(run.test)
        scores = []
        for index, curve in enumerate(self.curves):
            timed = TimedAgent(self._agent)
            with self._env.standing_for(env):
                result = evaluate(timed, env, run.seed, index)
            curve.append(_point(result, steps, learning + timed.spent))
            scores.append(
                {
                    **curve[-1],
                    "optimal_cost": result.optimal_cost,
                    "greedy_cost": result.greedy_cost,
                    "positions": result.positions.tolist(),
                }
            )
        return scores

    def _checkpoint(self, steps: int) -> None:
        """Score the learner if it is due, off the clock and on an env of its own."""
        run, self._reported_steps = self._run, int(steps)
        passed = steps * CHECKPOINTS // max(run.settings["steps"], 1)
        if not self._checkpoints_passed < passed < CHECKPOINTS:
            return
        self._checkpoints_passed, spent = passed, self._watch.read()
        with self._watch.paused():
            self._checkpoint_env = self._checkpoint_env or self._make_env(run.test)
            for index, curve in enumerate(self.curves):
                with self._env.standing_for(self._checkpoint_env):
                    result = evaluate(self._agent, self._checkpoint_env, run.seed, index)
                curve.append(_point(result, int(steps), spent))

    def _make_env(self, tasks: Sequence[NamedTask]) -> gym.Env:
        name, settings = self._run.representation, self._run.settings
        env = gym.make(
            "DragonflyTrack-v0", task=[named.task for named in tasks], preview=settings["preview"]
        )
        options = {"view": settings["view"], "append": settings["append"]}
        if self._encoder is not None:
            env = FeatureObservation(env, self._encoder, **options)
        elif name != NO_FEATURES:
            env = represent(env, name, **options)
        if not is_own(name) and observer_of(env).source.fingerprint != settings["features"]:
            raise InputError(f"{name} isn't what it was when the benchmark began")
        # The env's own draws, such as which task comes next, follow from the run's seed.
        env.unwrapped.np_random = np.random.default_rng(self._run.seed)
        env.action_space.seed(self._run.seed)
        return env


def _call(function: Callable[..., Any], offered: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function`, adding those of the `offered` keywords that it names."""
    taken = {key: value for key, value in offered.items() if _names(function, key)}
    return function(*args, **kwargs, **taken)


def _names(function: Callable[..., Any] | None, parameter: str) -> bool:
    return function is not None and parameter in inspect.signature(function).parameters


def _learn(agent: Agent, steps: int, progress: Callable[[int], None]) -> None:
    if learn := getattr(agent, "learn", None):
        _call(learn, {"steps": steps, "progress": progress})


def _point(result: Result, steps: int, spent: np.ndarray) -> Measures:
    cost, optimum = result.cost, result.optimal_cost
    return {
        "cost": cost,
        "regret": result.regret,
        "normalized_regret": result.normalized_regret,
        "ratio_to_greedy": result.ratio_to_greedy,
        "ratio_to_optimum": cost / optimum if optimum else (math.inf if cost else 1.0),
        "steps": steps,
        "seconds": round(float(spent[0]), 5),
        "cpu_seconds": round(float(spent[1]), 5),
    }


@cache
def _warm_up(agent_name: str, representation: str) -> None:
    """Import and compile on a tiny task, so that a process's first run isn't charged for it."""
    entry = AGENTS[agent_name]
    for module in entry.needs:
        importlib.import_module(module)
    frames = np.random.default_rng(0).integers(256, size=(3, 40, 60), dtype=np.uint8)
    task = Task(frames, [(10, 10), (30, 10), (50, 30)], region_size=20)
    env = represent(gym.make("DragonflyTrack-v0", task=task), representation, append=entry.append)
    with isolated(0), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        agent = _call(entry.make, {"seed": 0, "preview": 1}, env)
        _learn(agent, 0, lambda steps: None)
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
