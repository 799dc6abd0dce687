"""The user's own agents, representations and envs, as a run's key covers them."""

import dis
import inspect
import sys
from itertools import pairwise
from types import CodeType
from typing import Any

from agents.bench.envs import EnvDescription
from agents.bench.registry import Entry
from agents.bench.sources import loaded_source
from agents.representations import Representation, import_object
from dragonfly_env import InputError
from dragonfly_env.utils.hashing import digest


def is_own(name: str) -> bool:
    """Whether a name is the user's `module:object`."""
    return ":" in name and not name.lower().endswith(".npz")


def own_env_modules(env: EnvDescription) -> list[str]:
    """The modules that register and define the env, unless it is one of Dragonfly's."""
    modules = env.id.rpartition(":")[0], getattr(env.spec().entry_point, "__module__", "")
    return [name for name in modules if name and not name.startswith("dragonfly_env.")]


def own_code(*names: str, env: EnvDescription, is_planning: bool = False) -> dict[str, str]:
    """A digest of each name that is the user's, and of the env if it is, by name.

    It covers the module that is named, the one that defines the object, and a `fingerprint`.

    Args:
        is_planning: refuse a module whose file is no longer what this process imported.
    """
    found = {name: import_object(name) for name in names if is_own(name)}
    if own_env_modules(env):
        found[env.id] = env.spec().entry_point
    digests = {}
    for name, own in found.items():
        if isinstance(own, Entry | Representation):
            own = own.make if isinstance(own, Entry) else own.wrap
        modules = name.rpartition(":")[0], getattr(own, "__module__", "")
        loaded = [sys.modules[module] for module in modules if module in sys.modules]
        files = [loaded_source(m, is_planning) for m in loaded if getattr(m, "__file__", None)]
        # What a notebook's cell defines has no file.
        sources = files or [_bytecode(function) for function in _functions(own)]
        digests[name] = digest(*sources, _fingerprint(name, own))
    return digests


def check_fingerprint(name: str, make: Any, agent: Any) -> None:
    """Refuse an agent whose `fingerprint` isn't the one that the key was made from."""
    stated, own = (digest(getattr(each, "fingerprint", None)) for each in (make, agent))
    if is_own(name) and getattr(agent, "fingerprint", None) is not None and own != stated:
        raise _late_fingerprint(name)


def _fingerprint(name: str, own: Any) -> Any:
    fingerprint = getattr(own, "fingerprint", None)
    steps = (step for function in _functions(own) for step in dis.get_instructions(function))
    is_set_later = isinstance(own, type) and any(
        (load.argval, store.opname, store.argval) == ("self", "STORE_ATTR", "fingerprint")
        for load, store in pairwise(steps)
    )
    # A property or a method would be digested by its address.
    if is_set_later or " at 0x" in repr(fingerprint):
        raise _late_fingerprint(name)
    return fingerprint


def _late_fingerprint(name: str) -> InputError:
    return InputError(
        f"{name} has a fingerprint that can't be read before it is made, so its results can't be "
        "told from stale ones. Make `fingerprint` text or a number, set on the class or the "
        "function itself: not in __init__, and not as a property."
    )


def _functions(own: Any) -> list[Any]:
    """The function itself, or the methods that a class or an instance has from its own module."""
    if inspect.isfunction(own):
        return [own]
    methods = inspect.getmembers(own if isinstance(own, type) else type(own), inspect.isfunction)
    return [method for _, method in methods if method.__module__ == own.__module__]


def _bytecode(part: Any) -> Any:
    if inspect.isfunction(part):
        return _bytecode(part.__code__), part.__defaults__, part.__kwdefaults__
    if isinstance(part, CodeType):
        return part.co_code, part.co_names, [*map(_bytecode, part.co_consts)]
    return part
