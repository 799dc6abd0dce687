"""The agents that the benchmark knows by name. A new one is a line in `AGENTS`."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym

from agents import Agent, ExactDP, Greedy, Lookahead, NeuroDP, Planner, RandomAgent, Rollout
from agents.hyperparameters import settings_for
from agents.representations import import_object
from dragonfly_env import InputError

IMAGES = ("pixels", "centered", "whitened", "sparse", "overcomplete")
DEFAULT_AGENTS = ("greedy", "exact-dp", "rollout", "neuro-dp")


@dataclass(frozen=True)
class Entry:
    """How to make an agent, and what a table should say of it.

    Attributes:
        make: is called with the env, and with `seed` and `preview` if it names them. If the agent
            has a `learn`, that is called next, with `steps` and `progress` if it names them.
        given: what the agent may use. `{flight}` and `{preview}` are filled in.
        representations: what it runs on by default. With none, it reads no features.
        learns: it learns from env steps, so it can be trained on some tasks and tested on others.
        append: what an image representation shows beside the region.
        settings: more keywords for `make`, by observation space. They are stored with the result.
        needs: the modules of the `sb3` extra that it imports.
    """

    make: Callable[..., Agent]
    given: str
    representations: tuple[str, ...] = ()
    learns: bool = False
    append: str | None = None
    settings: Callable[[gym.Space[Any]], dict[str, Any]] = lambda space: {}
    needs: tuple[str, ...] = ()


def _lookahead(env: gym.Env, preview: int) -> Agent:
    return Lookahead(env, depth=preview)


def _make_sb3(env: gym.Env, seed: int, **settings: Any) -> Agent:
    from agents.sb3 import SB3Agent

    return SB3Agent(env, seed=seed, **settings)


def _sb3(algorithm: str, also: str = "") -> Entry:
    return Entry(
        partial(_make_sb3, algorithm=algorithm),
        f"its observation{also} and rewards: no model, no next frame",
        ("state",),
        learns=True,
        append="stage",
        settings=partial(settings_for, algorithm),
        needs=("stable_baselines3", "sb3_contrib"),
    )


_WITH_REGIONS = "the model, {flight}, the next frame's regions"

AGENTS: dict[str, Entry] = {
    "greedy": Entry(Greedy, "the model, the next target"),
    "exact-dp": Entry(ExactDP, "the model, {flight}"),
    "neuro-dp": Entry(NeuroDP, _WITH_REGIONS, IMAGES),
    "neuro-dp-direct": Entry(partial(NeuroDP, solver="direct"), _WITH_REGIONS, IMAGES),
    "rollout": Entry(Rollout, "the model, {flight}"),
    "lookahead": Entry(_lookahead, "the model, {preview}"),
    "random": Entry(RandomAgent, "nothing"),
    "ppo": _sb3("ppo"),
    "dqn": _sb3("dqn"),
    "a2c": _sb3("a2c"),
    "maskable-ppo": _sb3("maskable-ppo", ", the action mask"),
}


def find_agent(name: str) -> Entry:
    """The entry of a name in `AGENTS`, or of the user's own `module:Class`."""
    if ":" in name:
        return own_agent(name, import_object(name))
    if name not in AGENTS:
        raise InputError(
            f"there is no agent {name!r}. Give one of {', '.join(AGENTS)}, "
            "or your own as module:Class."
        )
    if not all(map(importlib.util.find_spec, AGENTS[name].needs)):
        raise InputError(f"{name} needs the sb3 extra: pip install 'dragonfly-env[sb3]'")
    return AGENTS[name]


def own_agent(name: str, make: Any) -> Entry:
    """The entry that a user's class describes by its attributes."""
    is_class = isinstance(make, type)
    if not callable(make) or (is_class and not hasattr(make, "act")):
        raise InputError(
            f"{name} must be a class with a method act(observation, info), or a function that "
            "makes such an agent from an env"
        )
    is_planner = is_class and issubclass(make, Planner)
    learns = bool(getattr(make, "learns", not is_planner))
    return Entry(
        make,
        str(getattr(make, "given", "not stated" if learns else "the model, {flight}")),
        ("state",) if getattr(make, "reads_features", True) else (),
        learns=learns,
        append=getattr(make, "append", None),
    )
