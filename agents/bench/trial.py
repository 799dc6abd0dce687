"""Doing one run, with the same result and the same time in whichever process it lands."""

import importlib
import os
import platform
import random
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from agents import evaluate
from agents.bench.registry import AGENTS, Entry, find_agent
from agents.bench.run import MEASURES, Failure, Measures, News, Outcome, Record, Run
from agents.bench.tasks import DEFAULT_ENV, BenchTask
from agents.evaluation import clocks, play
from agents.policy import as_policy
from agents.representations import REPRESENTATIONS, Sight, find_representation
from dragonfly_env import ConvergenceWarning, InputError, Task, frame_cache
from dragonfly_env.envs import core_of
from dragonfly_env.features import Observer, observer_of
from dragonfly_env.suite.suite import optimum_loses

CHECKPOINTS = 20
"""The most points of a learning curve, evenly spaced in steps."""

CHECKPOINT_SHARE = 0.1
"""The time that scoring them may take, as a share of the training's. A run may have its own."""

_TRAINING_TASKS_SCORED = 50
_CLOCKS = ["seconds", "cpu_seconds"]
_UNCOUNTED = "No env step was counted. Those in a vector env count only through progress(steps)."
_ESTIMATED = (
    "Its expected cost is estimated from one episode a task, since it doesn't declare "
    "depends_on_state_only or a wrapper hides what it does."
)
_ALWAYS_USED = ("dragonfly-env", "gymnasium", "numpy", "scipy", "numba")
_USED_IF_LOADED = ("torch", "stable_baselines3", "sb3_contrib")
_OTHER_GENERATORS = "numpy.random.mtrand.RandomState", "torch._C.Generator"
_THREADS = "OMP_NUM_THREADS"  # The sparse encoder reads it at each call.

ONE_RUN_AT_A_TIME = threading.RLock()
"""A Dask worker may have several threads, and they would share the global generators.

Whatever may import must hold it too: loading a compiled module deadlocks with another thread's
`threadpool_limits`, which walks the loaded libraries.
"""


def execute(
    run: Run,
    tell: Callable[[News], Any] = lambda news: None,
    saves: bool = False,
    shipped: Mapping[str, Any] | None = None,
) -> Outcome:
    """Do the run.

    Args:
        tell: is told how far the training is.
        saves: whether the record gets the agent's weights.
        shipped: the user's agent, encoder and env by name, where no file has them.
    """
    own = (shipped or {}).get
    try:
        with ONE_RUN_AT_A_TIME, _frames_in_memory(run):
            entry = find_agent(run.agent, own(run.agent))
            env = run.env.showing(run.representation, own(run.representation))
            run = replace(run, env=replace(env, registered=own(env.id)))
            _warm_up(
                run.agent if run.agent in AGENTS else "greedy",
                run.representation if run.representation in REPRESENTATIONS else "state",
                run.settings["append"],
            )
            if run.own_code:  # It may import torch in any method, which is too late to seed it.
                with suppress(ImportError):
                    importlib.import_module("torch")
            prepare_scenes([run], workers=1)
            with isolated(run.seed), warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", ConvergenceWarning)
                record = _Trial(run, tell).carry_out(entry, saves)
    except (Exception, SystemExit) as error:
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        return Failure(f"{kind}{error}", traceback.format_exc())
    record.notes[:0] = dict.fromkeys(str(warning.message) for warning in caught)
    return record


def prepare_scenes(runs: Iterable[Run], workers: int) -> None:
    """Put these runs' scenes in the disk cache, so that no run is charged for drawing them."""
    on_scenes = (run for run in runs if run.sight is Sight.SCENE)
    for run in {(r.representation, r.color, r.train, r.test): r for r in on_scenes}.values():
        env = run.make_env(list(dict.fromkeys(run.train + run.test)))
        if env.has_wrapper_attr("prepare"):
            env.get_wrapper_attr("prepare")(workers)


class _AgentsEnv(gym.Wrapper):
    """Counts the calls of `step`. It changes nothing, so a native vector env may skip it."""

    only_watches = True

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.steps, self._played = 0, env

    @property
    def observer(self) -> Observer:
        return observer_of(self.env)

    def step(self, action: Any) -> Any:
        self.steps += 1
        return self.env.step(action)

    def action_masks(self) -> np.ndarray:
        return self._played.get_wrapper_attr("action_masks")()

    @contextmanager
    def playing(self, env: gym.Env, *, is_hidden: bool) -> Iterator[None]:
        """Stand for `env` during the block or, if it is hidden, give only its action masks."""
        own = self.env
        self.env, self._played = own if is_hidden else env, env
        yield
        self.env = self._played = own


class _Trial:
    """An agent's training and its scores. Making envs and scoring are off the training's clock."""

    def __init__(self, run: Run, tell: Callable[[News], Any]) -> None:
        self._run, self._tell, began = run, tell, clocks()
        fit = run.env.representation and run.env.representation.fit
        self._fitted = fit(run.env.bare(run.train), run.seed) if fit else {}
        self._spent = clocks() - began
        self._env = _AgentsEnv(self._make_env(run.train))
        self._steps: int | None = 0
        self._checkpoints_passed = 0
        self._checkpoint_env: gym.Env | None = None
        self._checkpoint_seconds = self._next_takes = 0.0
        self._curve_tasks = _spread(len(run.test), run.settings.get("curve_tasks"))
        self._curves: list[list[Measures]] = [[] for _ in run.test]

    def carry_out(self, entry: Entry, saves: bool) -> Record:
        run, settings, self._start = self._run, self._run.settings, clocks() - self._spent
        offered = {name: settings.get(name) for name in ("seed", "preview", "discount")}
        self._agent = entry.create(self._env, settings["agent_settings"], **offered)
        policy = as_policy(self._agent, self._env)
        if run.suite and policy.is_planner and not (run.is_planner or run.told_state):
            raise InputError(f"{run.agent} is a Planner, which reads the state: set learns = False")
        policy.learn(settings["steps"], self._checkpoint)
        self._spent = clocks() - self._start
        self._steps = max(self._env.steps, self._steps or 0) or (None if policy.takes_steps else 0)

        env = self._env.env if run.test == run.train else self._make_env(run.test)
        scores, training_scores = self._play(env, range(len(run.test))), []
        self._add_point(scores)
        if run.test != run.train:  # These come last, so that they can't change a test score.
            indices = _spread(len(run.train), _TRAINING_TASKS_SCORED)
            env = self._make_env(run.train)
            if run.suite:
                scenarios = core_of(env).scenarios
                indices = [index for index in indices if not optimum_loses(scenarios[index].model)]
            training_scores = self._play(env, indices)
        notes = [_UNCOUNTED] * (self._steps is None)
        notes += [_ESTIMATED] * (not all(score["is_exact"] for score in scores))
        try:
            weights = _weights_of(self._agent) if saves and hasattr(self._agent, "save") else {}
        except Exception as error:  # The scores stand without them.
            weights, notes = {}, [*notes, f"Its save(path) failed: {error!r}"]
        return Record(scores, self._curves, notes, _versions(), training_scores, weights)

    def _make_env(self, tasks: Sequence[BenchTask]) -> gym.Env:
        """Each env is new, so that no run finds features that another has encoded."""
        run = self._run
        env = run.make_env(tasks, **self._fitted)
        is_saved = run.representation.lower().endswith(".npz")
        if is_saved and observer_of(env).source.fingerprint != run.settings["features"]:
            raise InputError(f"{run.representation} has changed since the benchmark began")
        env.unwrapped.np_random = np.random.default_rng(run.seed)
        env.action_space.seed(run.seed)
        return env

    def _checkpoint(self, steps: int) -> None:
        """At each twentieth of the steps, stop the clock and tell how far the training is."""
        self._steps = int(steps)
        passed = steps * CHECKPOINTS // max(self._run.settings["steps"], 1)
        if self._checkpoints_passed < passed < CHECKPOINTS:
            self._checkpoints_passed, self._spent = passed, clocks() - self._start
            self._add_point(self._score_in_time())
            self._start = clocks() - self._spent

    def _score_in_time(self) -> list[Measures]:
        """The episodes of a point on the curve, or none if the training hasn't earned the time."""
        share = self._run.settings.get("checkpoint_share", CHECKPOINT_SHARE)
        allowed, began = share * self._spent[0] - self._checkpoint_seconds, clocks()[0]
        # The margin makes it rare for a point to run out of time halfway.
        if allowed <= 1.25 * self._next_takes or not self._curve_tasks:
            return []
        with isolated(self._run.seed), _undisturbed(self._agent, self._env):
            self._checkpoint_env = self._checkpoint_env or self._make_env(self._run.test)
            indices = takewhile(lambda _: clocks()[0] - began < allowed, self._curve_tasks)
            scores = self._play(self._checkpoint_env, indices)
        took = clocks()[0] - began
        self._checkpoint_seconds += took
        self._next_takes = took * len(self._curve_tasks) / len(scores) if scores else took
        return scores if len(scores) == len(self._curve_tasks) else []

    def _add_point(self, scores: list[Measures]) -> None:
        """Add these episodes to their curves, and tell how far the training is."""
        for score in scores:
            self._curves[score["task_index"]].append({name: score[name] for name in MEASURES})
        if self._steps:
            chosen = set(self._curve_tasks)
            costs = [(s["cost"], s["optimal_cost"]) for s in scores if s["task_index"] in chosen]
            self._tell(News(self._run.key, self._steps, float(self._spent[0]), costs))

    def _play(self, env: gym.Env, indices: Iterable[int]) -> list[Measures]:
        """Episodes whose steps and seconds include the training so far."""
        run, discount = self._run, self._run.settings.get("discount")
        # On a suite, the env would lead a learner to the test task and its answer key.
        is_hidden = bool(run.suite) and not run.is_planner
        blind = is_hidden and not run.told_state
        with self._env.playing(env, is_hidden=is_hidden):
            played = play(self._agent, env, indices, seed=run.seed, discount=discount, blind=blind)
        played[_CLOCKS] = (played[_CLOCKS] + self._spent).round(5)
        return [{**episode, "steps": self._steps} for episode in played.to_dict("records")]


def _spread(count: int, most: int | None) -> list[int]:
    """At most `most` indices, spread evenly over `range(count)` from 0."""
    chosen = count if most is None else min(count, most)
    return [place * count // chosen for place in range(chosen)]


def _weights_of(agent: Any) -> dict[str, bytes]:
    """The files that its `save` writes, by name."""
    with tempfile.TemporaryDirectory() as folder:
        agent.save(Path(folder, "agent"))
        files = filter(Path.is_file, Path(folder).rglob("*"))
        return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@contextmanager
def _undisturbed(agent: Any, env: gym.Env) -> Iterator[None]:
    """Afterward the agent has its attributes back, such as a memory, and its generators' states."""
    attributes = getattr(agent, "__dict__", {})
    with ExitStack() as undo:
        undo.callback(attributes.update, dict(attributes))
        for own in [*attributes.values(), env.action_space.np_random]:
            if isinstance(own, np.random.Generator):
                undo.callback(setattr, own.bit_generator, "state", own.bit_generator.state)
            elif type(own) is random.Random:
                undo.callback(own.setstate, own.getstate())
            elif f"{type(own).__module__}.{type(own).__name__}" in _OTHER_GENERATORS:
                undo.callback(own.set_state, own.get_state())
        yield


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
        as_policy(agent, env).learn(0, lambda steps: None)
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


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Limit the block to one thread and seed the global generators. Restore both afterward."""
    with ExitStack() as undo:
        undo.enter_context(threadpool_limits(1))
        if _THREADS in os.environ:
            undo.callback(os.environ.update, {_THREADS: os.environ[_THREADS]})
        undo.callback(os.environ.pop, _THREADS, None)
        os.environ[_THREADS] = "1"
        undo.callback(random.setstate, random.getstate())
        random.seed(seed)
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        np.random.seed(seed)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():  # Asking for the state would start CUDA.
                undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
            torch.manual_seed(seed)  # It seeds every GPU too, now or when CUDA starts.
        yield


@contextmanager
def _frames_in_memory(run: Run) -> Iterator[None]:
    """Draw or decode the frames now, and widen the cache for as long as they are needed."""
    bound = frame_cache.max_bytes
    frame_cache.max_bytes = bound + run.frame_bytes
    try:
        for own in run.footage:
            own.load(color=run.color)
        yield
    finally:
        frame_cache.max_bytes = bound
