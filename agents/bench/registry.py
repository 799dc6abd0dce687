"""The agents that the commands know by name. A new one is a line in `AGENTS`."""

import importlib.util
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import agents
from agents import Agent, Planner
from agents.bench.tasks import plain_data
from agents.hyperparameters import settings_for
from agents.policy import call_with
from agents.representations import import_object
from dragonfly_env import InputError, Scenario

IMAGES = ("pixels", "centered", "whitened", "sparse", "overcomplete")
DEFAULT_AGENTS = ("greedy", "exact-dp", "rollout", "neuro-dp")


@dataclass(frozen=True)
class Entry:
    """How to make an agent, and what a table should say of it.

    Attributes:
        make: is called with the env, and with `seed`, `preview` and `discount` if it names them.
            If the agent is a `Learner` or a `StepLearner`, its `learn` is called next.
        given: what the agent may use, in words. `{observation}`, `{features}`, `{flight}`,
            `{next}` and `{preview}` are filled in to suit the run.
        representations: the representations that it runs on by default. If there are none, it
            doesn't use the observation.
        learns: whether it can be trained on some tasks and tested on others. An agent that can't is
            a planner, and is made again for each test task.
        append: `"stage"` or `"state"`, to add that to an image observation.
        settings: a function from the observation space to further keywords for `make`. They are
            stored with the result.
        needs: the modules of the `sb3` extra that it imports.
        takes_steps: False for a learner whose training isn't measured in env steps.
        appends_to_scene: False if `append` is only for regions.
        suite_representations: those that it runs on by default on a suite. If there are none, they
            are its `representations` of the scene, or else the suite's observation.
    """

    make: Callable[..., Agent]
    given: str
    representations: tuple[str, ...] = ()
    learns: bool = False
    append: str | None = None
    settings: Callable[[gym.Space[Any]], dict[str, Any]] = lambda space: {}
    needs: tuple[str, ...] = ()
    takes_steps: bool = True
    appends_to_scene: bool = True
    suite_representations: tuple[str, ...] = ()

    def create(self, env: gym.Env, settings: Any = None, **offered: Any) -> Any:
        """Make the untrained agent. `offered` may be a `seed`, a `preview` and a `discount`."""
        offered = {"seed": 0, "preview": 1} | {n: v for n, v in offered.items() if v is not None}
        own = self.settings(env.observation_space) if settings is None else settings
        return call_with(self.make, offered, env, **own)


class _Stay(Planner):
    """Stands still. With `random`, it is the floor of a table."""

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        return np.zeros((len(states), scenario.model.n_actions))  # A tie goes to STAY.


def _lookahead(env: gym.Env, preview: int) -> Agent:
    return agents.Lookahead(env, depth=preview)


def _make_sb3(env: gym.Env, seed: int, **settings: Any) -> Agent:
    from agents.sb3 import SB3Agent

    return SB3Agent(env, seed=seed, **settings)


def _sb3(algorithm: str, also: str = "") -> Entry:
    return Entry(
        partial(_make_sb3, algorithm=algorithm),
        f"{{observation}}{also} and rewards: no model",
        ("state",),
        learns=True,
        append="stage",
        settings=partial(settings_for, algorithm),
        needs=("stable_baselines3", "sb3_contrib"),
        appends_to_scene=False,
    )


_WITH_FEATURES = "the model, {flight}, {features}"

AGENTS: dict[str, Entry] = {
    "greedy": Entry(agents.Greedy, "the model, {next}"),
    "exact-dp": Entry(agents.ExactDP, "the model, {flight}"),
    "neuro-dp": Entry(agents.NeuroDP, _WITH_FEATURES, IMAGES),
    "neuro-dp-direct": Entry(partial(agents.NeuroDP, solver="direct"), _WITH_FEATURES, IMAGES),
    "fitted-q": Entry(
        agents.FittedQ,
        "{observation}; in training, the model",
        ("motion",),
        learns=True,
        takes_steps=False,
    ),
    "rollout": Entry(agents.Rollout, "the model, {flight}"),
    "lookahead": Entry(_lookahead, "the model, {preview}"),
    "aim-ahead": Entry(agents.AimAhead, "the model, {preview}"),
    "constant-velocity": Entry(agents.ConstantVelocity, "the model, the targets so far"),
    "stay": Entry(_Stay, "nothing"),
    "random": Entry(agents.RandomAgent, "nothing"),
    "ppo": _sb3("ppo"),
    "dqn": _sb3("dqn"),
    "ppo-cnn": replace(_sb3("ppo-cnn"), representations=("scene",)),
    "dqn-cnn": replace(_sb3("dqn-cnn"), representations=("scene",)),
    "a2c": _sb3("a2c"),
    "maskable-ppo": _sb3("maskable-ppo", ", the action mask"),
}


def find_agent(name: str, own: Any = None) -> Entry:
    """The entry of a name in `AGENTS`, or of the user's `module:Class`, which `own` may be."""
    if ":" in name:
        return _own_agent(name, import_object(name) if own is None else own)
    entry = AGENTS.get(name) or AGENTS.get(name.lower().replace("_", "-"))
    if entry is None:
        raise InputError(
            f"there is no agent {name!r}. Give one of {', '.join(AGENTS)}, "
            "or your own as module:Class."
        )
    if not all(map(importlib.util.find_spec, entry.needs)):
        raise InputError(f"{name} needs the sb3 extra: pip install 'dragonfly-env[sb3]'")
    return entry


def _own_agent(name: str, make: Any) -> Entry:
    """The entry that a user's class describes by its attributes. An `Entry` is taken as it is."""
    if isinstance(make, Entry):
        return make
    is_class = isinstance(make, type)
    if not callable(make) or (is_class and not hasattr(make, "act")):
        raise InputError(
            f"{name} must be a class with a method act(observation, info), or a function that "
            "makes such an agent from an env"
        )
    learns = bool(getattr(make, "learns", not (is_class and issubclass(make, Planner))))
    own = getattr(make, "representations", ())
    own = (own,) if isinstance(own, str) else tuple(own)
    given = str(getattr(make, "given", "not stated" if learns else "the model, {flight}"))
    shown = (own or ("state",)) if getattr(make, "reads_features", True) else ()
    append = getattr(make, "append", None)
    return Entry(make, given, shown, learns, append, suite_representations=own)


def tidy(names: Sequence[str], known: Mapping[str, Any]) -> list[str]:
    """Each name once, and the built-in ones in their own spelling."""
    if isinstance(names, str) or not names:
        raise InputError(f"give a list of names, such as {list(known)[:2]}, not {names!r}")
    spelled = ((name, name.lower().replace("_", "-")) for name in names)
    return list(dict.fromkeys(plain if plain in known else name for name, plain in spelled))


def options_by_agent(
    names: Sequence[str], options: Mapping[str, Any] | None
) -> dict[str, dict[str, Any]]:
    """Each agent's name, with those of the options that its constructor takes."""
    found: dict[str, dict[str, Any]] = {agent: {} for agent in tidy(names, AGENTS)}
    for name, value in sorted((options or {}).items()):
        if name in ("env", "seed"):
            raise InputError(f"the benchmark gives each agent its {name}, so that is not an option")
        takers = [agent for agent in found if _takes(find_agent(agent), name)]
        if not takers:
            raise InputError(f"{name} is not an option of {' or of '.join(found)}")
        for agent in takers:
            found[agent][name] = plain_data(name, value)
    return found


def _takes(entry: Entry, option: str) -> bool:
    parameters = inspect.signature(entry.make).parameters.values()
    return any(each.name == option or each.kind is each.VAR_KEYWORD for each in parameters)
