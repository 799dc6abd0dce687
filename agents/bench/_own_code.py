"""The user's own agents, representations and envs, as a run's key covers them."""

import sys
from pathlib import Path
from typing import Any

from agents.bench._envs import EnvDescription
from agents.bench.registry import Entry
from agents.representations import Representation, import_object
from dragonfly_env.hashing import digest


def is_own(name: str) -> bool:
    """Whether a name is the user's `module:object`."""
    return ":" in name and not name.lower().endswith(".npz")


def code_digest(name: str) -> str | None:
    """Changes with the module that is named, the one that defines the object, or a fingerprint."""
    if not is_own(name):
        return None
    own = import_object(name)
    if isinstance(own, Entry | Representation):
        own = own.make if isinstance(own, Entry) else own.wrap
    return _digest(name.partition(":")[0], own)


def own_env_modules(env: EnvDescription) -> list[str]:
    """The modules that register and define the env, unless it is one of Dragonfly's."""
    modules = env.id.rpartition(":")[0], getattr(env.spec().entry_point, "__module__", "")
    return [name for name in modules if name and not name.startswith("dragonfly_env.")]


def env_digest(env: EnvDescription) -> str | None:
    """As `code_digest`, for an env."""
    if not own_env_modules(env):
        return None
    return _digest(env.id.rpartition(":")[0], env.spec().entry_point)


def _digest(module: str, own: Any) -> str:
    modules = module, getattr(own, "__module__", "")
    files = [getattr(sys.modules.get(name), "__file__", None) for name in modules]
    sources = [Path(file).read_bytes() for file in files if file]
    return digest(*sources, getattr(own, "fingerprint", None))
